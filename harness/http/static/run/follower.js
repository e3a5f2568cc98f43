// Keeping the page at its end while a run goes on.
const NEAR_END = 40;

/** It follows `element` from when `on` is set, or the reader reaches the end and `mayFollow()`, until they scroll up. */
export function follower(element, signal, mayFollow) {
  const page = document.documentElement;
  const state = { on: false };
  let before = 0;

  function onScroll() {
    const left = page.scrollHeight - scrollY - innerHeight;
    if (scrollY > before && left < NEAR_END && mayFollow()) state.on = true;
    else if (scrollY < before && left > 2) state.on = false;
    before = scrollY;
  }

  function keepUp() {
    // As early steps leave the page the browser would scroll up to make up for them, which looks like the reader.
    page.classList.toggle("following", state.on);
    if (!state.on || !element.offsetParent) return;
    scrollTo(0, page.scrollHeight);
    before = scrollY;
  }

  // Steps can come and go within a frame and leave the size as it was.
  const [size, content] = [new ResizeObserver(keepUp), new MutationObserver(keepUp)];
  size.observe(element);
  content.observe(element, { childList: true, subtree: true });
  addEventListener("scroll", onScroll, { signal });
  signal.addEventListener("abort", () => {
    size.disconnect();
    content.disconnect();
    page.classList.remove("following");
  });
  return state;
}
