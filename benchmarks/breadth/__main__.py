"""Time each feature through each interface, on small inputs and on large ones.

    python -m benchmarks.breadth [NAME ...]

Each gets a real server with default settings on CPU 0. The scripted model and the clients share CPU 1.
"""

import inspect
import resource
import sys

import uvloop

from benchmarks.breadth import interfaces, load, streams, tools
from benchmarks.breadth.rig import rigged

ALL = {
    name: function
    for module in (load, tools, streams, interfaces)
    for name, function in vars(module).items()
    if inspect.iscoroutinefunction(function) and function.__module__ == module.__name__ and name[0] != "_"
}


async def main(names):
    for name in names:
        print(f"{name}: {ALL[name].__doc__}", flush=True)
        async with rigged() as rig:
            await ALL[name](rig)


if unknown := set(sys.argv[1:]) - ALL.keys():
    sys.exit(f"there is no {', '.join(unknown)}; there are {', '.join(ALL)}")
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
uvloop.run(main(sys.argv[1:] or ALL))
