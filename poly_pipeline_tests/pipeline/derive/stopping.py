import itertools
import shutil
from unittest import mock


def stopped_at_each_call(rig, update, owner, name):
    """Yields copies of the rig, on which `update` was stopped at the first call of `owner.name`, the second, and so on.

    It ends once an update has got through.
    """
    function = getattr(owner, name)
    for allowed in range(99):
        copy, calls = rig.beside(f"after {allowed}"), itertools.count()
        shutil.copytree(rig.folder, copy.folder)

        def call_or_stop(*arguments, calls=calls, allowed=allowed):
            if next(calls) >= allowed:
                raise KeyboardInterrupt
            return function(*arguments)

        with mock.patch.object(owner, name, call_or_stop):
            try:
                update(copy.lake)
                return
            except KeyboardInterrupt:
                pass
        yield copy
