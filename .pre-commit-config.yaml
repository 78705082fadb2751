# The hooks use the tools in .venv, so their versions are those of uv.lock.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^pipeline/
        pass_filenames: false
      - id: import-contracts
        name: import contracts
        entry: .venv/bin/lint-imports --no-cache
        language: system
        files: ^pipeline/
        pass_filenames: false
      - id: update-versions
        name: deployment files match uv.lock
        entry: .venv/bin/python jobs/update_versions.py
        language: system
        files: ^(uv\.lock|\.python-version|jobs/|docker/)
        pass_filenames: false
