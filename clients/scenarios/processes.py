"""A child process whose output is collected as it comes."""

import os
import signal
import subprocess
import threading

from waiting import PATIENCE, until


class Process:
    def __init__(self, *command):
        self.output = []
        self.log = []
        self.child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self._readers = [
            _collect(self.child.stdout, self.output),
            _collect(self.child.stderr, self.log),
        ]

    def has_ended(self):
        """True only once all of its output has been read too."""
        is_read = not any(reader.is_alive() for reader in self._readers)
        return is_read and self.child.poll() is not None

    def until(self, what, look, seconds=PATIENCE):
        """Fails at once if the process ends first."""

        def look_while_running():
            has_ended = self.has_ended()
            found = look()
            assert found or not has_ended, f"status {self.child.returncode} came before {what}"
            return found

        return until(what, look_while_running, seconds)

    def status(self):
        until("the process to end", self.has_ended)
        return self.child.returncode

    def stop(self):
        self.child.terminate()
        return self.status()

    def freeze(self):
        self.child.send_signal(signal.SIGSTOP)
        os.waitpid(self.child.pid, os.WUNTRACED)

    def thaw(self):
        self.child.send_signal(signal.SIGCONT)

    def kill(self):
        self.child.kill()
        self.child.wait()
        self.child.stdin.close()

    def report(self):
        """pytest shows this if the scenario failed."""
        print(f"--- {' '.join(map(str, self.child.args))[:400]}")
        print(*self.output[-10:], *self.log[-30:], sep="\n")


def _collect(pipe, lines):
    def read():
        with pipe:
            for line in pipe:
                lines.append(line.rstrip("\n"))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    return reader
