"""An engine's worker process. It is stopped between requests, so its idle threads cannot spin."""

import os
import signal
import subprocess
from multiprocessing import Pipe
from typing import Any


class EngineError(Exception):
    pass


class ProcessLost(EngineError):
    """It crashed or hung. A new one has taken its place, with nothing prepared."""


PATIENCE_SECONDS = 40


class EngineProcess:
    def __init__(self, module: str, python: str, threads: int, variables: dict[str, str]) -> None:
        self.settings = (module, python, threads, variables)
        self._launch()

    def _launch(self) -> None:
        module, python, threads, variables = self.settings
        self.connection, theirs = Pipe()
        environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        environment |= {"OMP_NUM_THREADS": str(threads), "OPENVINO_TELEMETRY_OPTOUT": "1"}
        environment |= variables
        command = [python, "-m", "peers.worker", module, str(threads), str(theirs.fileno())]
        try:
            self.process = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()])
        except OSError as error:
            raise EngineError(f"not installed: {error.strerror}") from error
        finally:
            theirs.close()

    def ask(self, method: str, *arguments: Any) -> Any:
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method, *arguments))
            if method == "start" or self.connection.poll(PATIENCE_SECONDS):
                result, failure = self.connection.recv()
                self.process.send_signal(signal.SIGSTOP)
                if failure:
                    raise EngineError(failure)
                return result
            reason = f"stopped after {PATIENCE_SECONDS} s"
        except (EOFError, OSError):
            reason = f"its process ended with status {self.process.wait()}"
        if method == "start":
            raise EngineError(reason)
        self.close()
        self._launch()
        self.ask("start")
        raise ProcessLost(reason)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
