// The server's time, for figures that grow between its answers.

import { useEffect, useMemo, useState } from "../ui.js";

/** Seconds since `thread` was read. While `isTicking`, the component is drawn again as they pass. */
export function useAge(thread, isTicking) {
  const received = useMemo(() => performance.now(), [thread]);
  const [, tick] = useState();
  useEffect(() => {
    const timer = isTicking && setInterval(() => tick({}), 200);
    return () => clearInterval(timer);
  }, [isTicking]);
  return isTicking ? (performance.now() - received) / 1000 : 0;
}
