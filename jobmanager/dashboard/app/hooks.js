import { useEffect, useRef, useState } from "../vendor/preact.js";
import { get, jobPath } from "./api.js";

/** Draws the component again after each of these events on the window. */
export function useEvents(...names) {
  const [, redraw] = useState();
  useEffect(() => {
    const listener = () => redraw({});
    names.forEach((name) => addEventListener(name, listener));
    return () => names.forEach((name) => removeEventListener(name, listener));
  }, []);
}

/** Calls `load` with its last result, again and again while the page is visible. */
export function usePolling(key, load, everyMs = 1000) {
  const [state, setState] = useState({});
  useEffect(() => {
    let timer, data;
    let isStopped = false;
    const poll = async () => {
      if (!document.hidden || !data) {
        let error;
        data = await load(data).catch((cause) => ((error = cause), data));
        if (isStopped) return;
        setState({ key, data, error });
      }
      timer = setTimeout(poll, everyMs);
    };
    poll();
    return () => {
      isStopped = true;
      clearTimeout(timer);
    };
  }, [key]);
  return state.key === key ? state : {};
}

export const useResource = (path, everyMs) => usePolling(path, () => get(path), everyMs);

/** A job's points of the last `spanMs`. Only new ones are fetched. */
export function useHistory(id, spanMs) {
  const load = async (known = []) => {
    const query = known.length ? `since=${known.at(-1).time}` : `last=${spanMs}`;
    const points = [...known, ...(await get(jobPath(id, `/history?${query}`))).points];
    return points.filter((point) => point.time >= points.at(-1).time - spanMs);
  };
  return usePolling(`${id} ${spanMs}`, load, 2000).data ?? [];
}

/** Runs something slow at a user's wish, and tracks how it goes. */
export function useAction(act) {
  const [state, setState] = useState({});
  const run = async (...values) => {
    setState({ isBusy: true });
    await act(...values).then(
      (result) => setState({ result }),
      (error) => setState({ error }),
    );
  };
  return { ...state, run };
}

/** Props for a scrolling element that follows its end, until the user scrolls away from it. */
export function useFollowing(isWanted = true) {
  const [ref, isAtEnd] = [useRef(), useRef(true)];
  useEffect(() => {
    if (isWanted && isAtEnd.current) ref.current?.scrollTo({ top: ref.current.scrollHeight });
  });
  const onScroll = ({ target }) => {
    isAtEnd.current = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
  };
  return { ref, onScroll, tabindex: 0 };
}

export function useTitle(title) {
  useEffect(() => void (document.title = `${title} · Millrace`), [title]);
}
