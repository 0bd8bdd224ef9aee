"""What runs in a worker process, and in the fork server from which workers come.

The fork server imports PyTorch once, in the background, for every worker to inherit. Where the system cannot fork, each
worker is a program of its own. Neither imports the caller's script, so that needs no `__main__` guard.
"""

import gc
import importlib
import os
import pickle
import queue
import signal
import socket
import sys
import threading
from typing import IO, Any, NoReturn

PRELOADED = ("lae.engine.loop", "lae.runner.workers", "PIL.PngImagePlugin", "threadpoolctl")


def _fork_workers(requests: socket.socket) -> None:
    """Each request brings the socket that a new worker is to serve. They end when the launcher does."""
    gc.disable()  # collecting during the imports takes a fifth of their time, and frees nothing
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then clears ended workers away
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as connection:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                requests.close()
                _serve(connection.makefile("rb"), connection.makefile("wb"))


def _serve(questions: IO[bytes], answers: IO[bytes]) -> NoReturn:
    """Take on the launcher's surroundings, and then train one slice for each question."""
    # Before the listener starts, whose unpickling would otherwise import the same modules at the same time.
    from lae.errors import LaeError
    from lae.runner.workers import advance_here

    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(questions, inbox), daemon=True).start()
    threads, card, folder, search_path, environment = inbox.get()
    os.chdir(folder)
    sys.path[:] = search_path
    os.environ.clear()
    os.environ.update(environment, OPENBLAS_NUM_THREADS="1")  # for SciPy, which is loaded later if at all
    if card is not None:
        import torch

        torch.cuda.set_device(card)

    recipe: Any = None
    while True:
        new_recipe, work = inbox.get()
        recipe = new_recipe or recipe
        try:
            answer: Any = advance_here(recipe, work, threads)
        except LaeError as error:
            answer = error
        sys.stdout.flush()  # what the user's code printed
        try:
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
        except OSError:
            os._exit(0)


def _listen(questions: IO[bytes], inbox: queue.SimpleQueue[Any]) -> NoReturn:
    """The launcher stops a worker by closing its end, and the system does that for a launcher that dies."""
    try:
        while True:
            inbox.put(pickle.load(questions))
    finally:
        os._exit(0)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
    if len(sys.argv) > 1:
        _fork_workers(socket.socket(fileno=int(sys.argv[1])))
        os._exit(0)  # unloading PyTorch would take half a second
    # The user's code may print or read, so the two pipes move out of its way.
    pipe_in, pipe_out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _serve(pipe_in, pipe_out)
