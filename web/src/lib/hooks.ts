/** Small hooks about time and the page. */

import { useEffect, useState } from "react";
import { useSession } from "@/api/session";

export function useDebounced<T>(value: T, milliseconds: number): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value, milliseconds]);
  return settled;
}

/** The time, with a new render at each interval; none if that is null. It stands still while the server is away. */
export function useNow(interval: number | null): number {
  const outage = useSession((session) => session.outage);
  const [, setTicks] = useState(0);
  useEffect(() => {
    if (interval === null) return;
    const timer = setInterval(() => setTicks((ticks) => ticks + 1), interval);
    return () => clearInterval(timer);
  }, [interval]);
  return outage?.since ?? Date.now();
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · dagy`;
  }, [title]);
}
