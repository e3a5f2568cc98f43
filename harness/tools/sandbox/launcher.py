"""Starts the server's commands, and sees to it that no process of one outlives it or the server.

It is a small process that forks a keeper for each command, as starting Python anew would cost more than
most commands do. Its input is a socket, on which each message brings one command's descriptors. The first is a
lifeline: it gives the request, takes the exit code, and closes when the server wants the command gone, or dies.
"""

import _thread
import ctypes
import fcntl
import marshal
import os
import signal
import socket
import sys
import time
import warnings  # noqa: F401 (os.execvp imports it, by when Landlock may hide it)

MAX_DESCRIPTORS = 64
PARTING_SECONDS = 2
"""A process that we cannot kill, such as one under sudo, must not hold up the run."""
DYING_SECONDS = 0.005
"""Most orphans are already dying, and to wait for them is quicker than to search /proc."""
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
SECCOMP_MODE_FILTER = 2
CAPABILITY_VERSION_3 = 0x20080522
LANDLOCK_RESTRICT_SELF = 446
SHRUGGED_OFF = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
LINUX = sys.platform == "linux"

libc = ctypes.CDLL(None, use_errno=True)


class Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("code", ctypes.c_char_p))


def check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def prctl(option: int, first: int, second: int = 0) -> None:
    check(libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def confine(ruleset: int, seccomp: bytes) -> None:
    # With no new privileges, not even root gets its capabilities back at exec.
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    check(libc.capset((ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()))
    check(libc.syscall(*map(ctypes.c_long, (LANDLOCK_RESTRICT_SELF, ruleset, 0))))
    os.close(ruleset)
    program = Filter(len(seccomp) // 8, seccomp)
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def become(command: list[str], environment: dict[str, str], folder: str, ruleset: int, seccomp: bytes) -> None:
    try:
        os.setsid()
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ, *SHRUGGED_OFF):
            signal.signal(ignored, signal.SIG_DFL)
        if ruleset >= 0:
            confine(ruleset, seccomp)
        if LINUX:
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.chdir(folder)
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        print(f"cannot start {command[0]}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def kill(pid: int) -> None:
    try:  # noqa: SIM105 (each import makes every fork slower)
        os.kill(pid, signal.SIGKILL)
    except OSError:
        pass


def kill_when_closed(lifeline: int, child: int) -> None:
    try:
        os.read(lifeline, 1)
    finally:
        kill(child)
        time.sleep(PARTING_SECONDS)
        os._exit(0)


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def kill_orphans() -> None:
    """A subreaper inherits each orphan, also one that left the process group with setsid."""
    patience = time.monotonic() + DYING_SECONDS
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if time.monotonic() < patience:
                time.sleep(DYING_SECONDS / 50)
            else:
                for pid in children():
                    kill(pid)
                os.wait()
    except ChildProcessError:
        pass


def renumber(descriptors: list[int], numbers: list[int]) -> int:
    """Give the command's descriptors the numbers that it expects. Returns the lifeline's, which it does not get."""
    lifeline, *moved = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, max(numbers) + 1) for each in descriptors]
    for each in descriptors:
        os.close(each)
    for each, number in zip(moved, numbers, strict=True):
        os.dup2(each, number)
        os.close(each)
    return lifeline


def keep(descriptors: list[int]) -> None:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if LINUX:
        prctl(PR_SET_CHILD_SUBREAPER, 1)
    with open(descriptors[0], "rb", closefd=False) as request:
        numbers, *how = marshal.loads(request.read(int.from_bytes(request.read(8))))
    lifeline = renumber(descriptors, numbers)
    if (child := os.fork()) == 0:
        become(*how)
    _thread.start_new_thread(kill_when_closed, (lifeline, child))
    while (ended := os.wait())[0] != child:
        pass
    kill(-child)
    kill_orphans()
    if os.WIFEXITED(ended[1]):
        os.write(lifeline, bytes([os.WEXITSTATUS(ended[1])]))


def main() -> None:
    for ignored in (signal.SIGCHLD, *SHRUGGED_OFF):
        signal.signal(ignored, signal.SIG_IGN)
    server = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(server, 1, MAX_DESCRIPTORS)[1]:
        try:
            if os.fork() == 0:
                try:
                    keep(descriptors)
                finally:
                    os._exit(0)
        except OSError as error:
            os.write(descriptors[3], f"cannot start a process: {error}\n".encode())
        for each in descriptors:
            os.close(each)


if __name__ == "__main__":
    main()
