"""A lock that Ctrl-C cannot leave held."""

import sys
import threading

if sys.version_info >= (3, 14):
    import _thread

    class RLock(_thread.RLock):
        """Python 3.14 may raise a signal's error after a native `__enter__`, and then skips `__exit__`."""

        def __enter__(self) -> bool:
            depth = self._recursion_count()
            try:
                return self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise

else:
    RLock = threading.RLock
