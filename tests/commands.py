"""Following the command line as it runs."""

import contextlib
import json
import os

import psutil

from support import start, wait_for

PATIENCE = 900


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


class Command:
    """A command that is running, and what it has said so far."""

    def __init__(self, *arguments, **options):
        self.process, self.said = start(*arguments, **options), ""
        os.set_blocking(self.process.stderr.fileno(), False)

    def _listen(self):
        self.said += (self.process.stderr.buffer.read() or b"").decode(errors="replace")

    def wait_for(self, condition):
        """Fail at once, and with its words, if it ends first."""

        def look():
            has_ended = self.process.poll() is not None
            self._listen()
            found = condition()
            assert found or not has_ended, self.said
            return found

        return wait_for(look, PATIENCE)

    def wait_to_say(self, text):
        self.wait_for(lambda: text in self.said)

    def end(self, code=0):
        """Its answer."""
        self.wait_for(lambda: self.process.returncode is not None)
        assert self.process.returncode == code, self.said
        return json.loads(self.process.stdout.read() or "null")

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self, alone=False):
        """With no warning; and all that it started, unless it is to go `alone`."""
        others = [] if alone else self.descendants()
        self.process.kill()
        for process in others:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
