// The one way in which pages hold their state.
//
// The address says where the user is, down to the label. Everything else is the server's: a page loads it with
// `useLoad`, and is drawn from that alone. Every change goes through `change`, after which all of it is loaded again.

import { useEffect, useRef, useState } from "./vendor/hooks.js";

const REFRESH_MILLISECONDS = 4000; // so that a colleague's changes show, and a failed load mends itself
const LEAST_GAP_MILLISECONDS = 250; // between loads, while an upload changes things all the time

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A value that outlives pages. Components that `use` it are drawn again when it is `set`. */
export function shared(value) {
  const listeners = new Set();
  const listen = (listener) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  return {
    listen,
    get: () => value,
    set(next) {
      value = next;
      for (const listener of [...listeners]) listener(next);
    },
    use() {
      const [, redraw] = useState({});
      const drawn = value;
      useEffect(() => {
        if (value !== drawn) redraw({});
        return listen(() => redraw({}));
      }, []);
      return value;
    },
  };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // typed by hand
  }
}
const partsOfAddress = () => location.hash.split("/").slice(1).map(decoded);

export const place = shared(partsOfAddress());
export const addressOf = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
addEventListener("hashchange", () => place.set(partsOfAddress()));

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  place.set(partsOfAddress());
}

const changes = shared(0);
let lastChange = Promise.resolve();

/** Changes reach the server one at a time, in the order in which they were chosen. */
export function change(work) {
  const result = lastChange.then(work).finally(() => changes.set(changes.get() + 1));
  lastChange = result.catch(() => {});
  return result;
}

/**
 * Load something, and keep it up to date. What was loaded for one `key` is never given for another.
 * With `every: null` it is loaded only once, and by `reload`.
 */
export function useLoad(key, load, { every = REFRESH_MILLISECONDS } = {}) {
  const [loaded, setLoaded] = useState({});
  const latest = useRef({}).current;
  Object.assign(latest, { load, every, key });

  useEffect(() => {
    const visit = new AbortController();
    const { signal } = visit;
    let [isDue, wake] = [true, () => {}];
    latest.reload = () => {
      isDue = true;
      wake();
    };
    const stopListening = changes.listen(() => latest.every && latest.reload());
    (async () => {
      while (!signal.aborted && latest.key === key) {
        if (isDue || !document.hidden) {
          isDue = false;
          try {
            const value = await latest.load(signal);
            if (!signal.aborted) setLoaded({ key, value });
          } catch (error) {
            if (!signal.aborted) setLoaded((before) => ({ key, value: before.key === key ? before.value : undefined, error }));
          }
        }
        await pause(LEAST_GAP_MILLISECONDS);
        if (isDue) continue;
        await new Promise((resolve) => {
          wake = resolve;
          if (latest.every) setTimeout(resolve, latest.every);
        });
      }
    })();
    return () => {
      visit.abort();
      stopListening();
    };
  }, [key]);

  return { ...(loaded.key === key && loaded), reload: () => latest.reload?.() };
}
