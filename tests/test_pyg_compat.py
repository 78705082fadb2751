import subprocess
import sys

import pytest

SCRIPT = """
import sys
import contraray
assert "torch" not in sys.modules

import torch
script_function = getattr(torch.jit, "script", None)
from torch_geometric.nn import TopKPooling
assert getattr(torch.jit, "script", None) is script_function
print(len(TopKPooling(2, ratio=0.5)(torch.rand(4, 2), torch.tensor([[0, 1], [1, 0]]))[0]))
"""


@pytest.mark.integration
def test_users_pyg_import_works_after_contraray_and_leaves_torch_unchanged():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT]) == b"2\n"
