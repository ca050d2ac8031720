"""A seccomp filter that allows computing, reading files and threads. Every other system call is refused."""

import errno
import struct

# Audit architecture, and the column of the tables below.
ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

# fmt: off
ALLOWED: dict[str, tuple[int, int | None]] = {
    "read": (0, 63), "write": (1, 64), "close": (3, 57), "stat": (4, None), "fstat": (5, 80),
    "lstat": (6, None), "poll": (7, None), "lseek": (8, 62), "mmap": (9, 222), "mprotect": (10, 226),
    "munmap": (11, 215), "brk": (12, 214), "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139), "pread64": (17, 67), "readv": (19, 65), "writev": (20, 66),
    "access": (21, None), "select": (23, None), "sched_yield": (24, 124), "mremap": (25, 216),
    "madvise": (28, 233), "dup": (32, 23), "dup2": (33, None), "nanosleep": (35, 101), "getitimer": (36, 102),
    "alarm": (37, None), "setitimer": (38, 103), "getpid": (39, 172), "sendto": (44, 206),
    "recvfrom": (45, 207), "getsockname": (51, 204), "exit": (60, 93), "uname": (63, 160), "getcwd": (79, 17),
    "readlink": (89, None), "gettimeofday": (96, 169), "getrlimit": (97, 163), "getrusage": (98, 165),
    "sysinfo": (99, 179), "times": (100, 153), "getuid": (102, 174), "getgid": (104, 176),
    "geteuid": (107, 175), "getegid": (108, 177), "getppid": (110, 173), "sigaltstack": (131, 132),
    "gettid": (186, 178), "futex": (202, 98), "sched_getaffinity": (204, 123), "getdents64": (217, 61),
    "restart_syscall": (219, 128), "clock_gettime": (228, 113), "clock_getres": (229, 114),
    "clock_nanosleep": (230, 115), "exit_group": (231, 94), "epoll_wait": (232, None), "epoll_ctl": (233, 21),
    "newfstatat": (262, 79), "readlinkat": (267, 78), "faccessat": (269, 48), "pselect6": (270, 72),
    "ppoll": (271, 73), "set_robust_list": (273, 99), "epoll_pwait": (281, 22), "epoll_create1": (291, 20),
    "dup3": (292, 24), "getrandom": (318, 278), "statx": (332, 291), "rseq": (334, 293),
    "faccessat2": (439, 439), "timer_settime": (223, 110),
}
CONDITIONAL: dict[str, tuple[int, int | None]] = {
    "open": (2, None), "ioctl": (16, 29), "socketpair": (53, 199), "clone": (56, 220), "fcntl": (72, 25),
    "openat": (257, 56), "prlimit64": (302, 261), "clone3": (435, 435),
}
# fmt: on

_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _KILL, _ERRNO = 0x7FFF0000, 0x80000000, 0x00050000
_WHOLE, _CLONE_THREAD, _O_TRUNC, _FIONBIO, _F_DUPFD_CLOEXEC = 0xFFFFFFFF, 0x10000, 0x200, 0x5421, 1030
# Early Landlock lets a read-only open truncate, so truncating needs a mode that writes.
_OPEN_MODES = (0, 1, 2, _O_TRUNC | 1, _O_TRUNC | 2)

# Call: the argument to test, a mask for it, and the values that are allowed.
_CONDITIONS = {
    "open": (1, _O_TRUNC | 3, _OPEN_MODES),
    "openat": (2, _O_TRUNC | 3, _OPEN_MODES),
    "ioctl": (1, _WHOLE, (_FIONBIO,)),
    "socketpair": (1, 0xF, (1,)),  # asyncio needs a stream pair; a datagram socket could address others
    "clone": (0, _CLONE_THREAD, (_CLONE_THREAD,)),
    "fcntl": (1, _WHOLE, (0, 1, 2, 3, 4, _F_DUPFD_CLOEXEC)),  # not F_SETOWN, which sends signals
    "prlimit64": (0, _WHOLE, (0,)),  # its own limits only
}


def program(machine: str) -> bytes:
    """The filter, as classic BPF."""
    architecture, column = ARCHITECTURES[machine]
    refuse, allow = (_RETURN, 0, 0, _ERRNO | errno.EACCES), (_RETURN, 0, 0, _ALLOW)
    steps = [(_LOAD, 0, 0, 4), (_JUMP_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _KILL), (_LOAD, 0, 0, 0)]
    for name, numbers in (ALLOWED | CONDITIONAL).items():
        if (number := numbers[column]) is None:
            continue
        body = [allow]
        if name == "clone3":  # Its flags cannot be inspected; this answer makes libc fall back on clone.
            body = [(_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
        elif name in _CONDITIONS:
            argument, mask, accepted = _CONDITIONS[name]
            tests = [(_JUMP_IF_EQUAL, len(accepted) - i, 0, value) for i, value in enumerate(accepted)]
            body = [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask), *tests, refuse, allow]
        steps += [(_JUMP_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, refuse])
