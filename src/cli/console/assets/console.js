// The server draws every page. This keeps pages up to date, moves the map, and adds shortcuts.
/* global AbortSignal, DOMParser, ResizeObserver, URL, addEventListener, clearTimeout, document, fetch,
   getSelection, history, localStorage, location, matchMedia, setTimeout */
"use strict";

const REFRESH_MS = 2000;
const ANSWER_MS = 15000;
const root = document.documentElement;
const byId = (id) => document.getElementById(id);

// Before the first paint, so that the other theme does not flash.
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function setUpTheme() {
  byId("theme").addEventListener("click", () => {
    const isDark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  });
}

function showActivity(text, state) {
  const activity = byId("activity");
  if (activity.textContent !== text) activity.textContent = text;
  activity.className = state;
}

/** Puts the parts that `selector` finds at `url` in place of ours, unless `isWanted` says no by then. */
async function redraw(url, selector, isWanted) {
  const stale = byId("stale");
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(ANSWER_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) throw new Error((page.getElementById("failure") ?? page.body).textContent);
    stale.hidden = true;
    if (!isWanted()) return true;
    for (const part of page.querySelectorAll(selector)) byId(part.id)?.replaceWith(part);
    return true;
  } catch (error) {
    const cause = error.name === "Error" ? error.message : "the console does not answer.";
    stale.textContent = `This page is out of date: ${cause}`;
    stale.hidden = false;
    return false;
  }
}

/** Whether new content would take something from under the user's hands. */
function isInUse() {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.anchorNode.parentElement?.closest("[data-live]");
  return Boolean(isSelected || document.querySelector("[data-live] :is(:focus-visible, details[open])"));
}

function setUpLive() {
  if (!document.querySelector("[data-live]")) return;
  const pause = byId("pause");
  const isPaused = () => pause.ariaPressed === "true";
  const mayRedraw = () => !isPaused() && !isInUse() && !root.classList.contains("leaving");
  const refresh = async () => {
    if (!mayRedraw()) {
      if (!root.classList.contains("leaving")) showActivity(isPaused() ? "Paused" : "Paused while you read", "");
    } else if (!document.hidden) {
      const isFresh = await redraw(location.href, "[data-live], #server", mayRedraw);
      showActivity(isFresh ? "Live" : "Not updating", isFresh ? "live" : "failing");
    }
    setTimeout(refresh, REFRESH_MS);
  };
  pause.hidden = false;
  pause.addEventListener("click", () => {
    pause.ariaPressed = String(!isPaused());
    showActivity(isPaused() ? "Paused" : "Live", isPaused() ? "" : "live");
  });
  showActivity("Live", "live");
  setTimeout(refresh, REFRESH_MS);
}

function setUpNavigation() {
  addEventListener("beforeunload", () => {
    root.classList.add("leaving");
    showActivity("Loading…", "");
  });
  const stay = () => root.classList.remove("leaving");
  addEventListener("pageshow", stay);
  addEventListener("keydown", (event) => event.key === "Escape" && stay());
  // A second click must not send a change again.
  addEventListener("submit", (event) => {
    if (root.classList.contains("leaving") && event.target.method === "post") event.preventDefault();
  });
  // A message is for one showing.
  const url = new URL(location.href);
  for (const name of ["notice", "error"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
  const onward = document.querySelector("a[data-follow]");
  if (onward) location.replace(onward.href);
}

function setUpShortcuts() {
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input, select")) {
      event.preventDefault();
      byId("find").focus();
    }
  });
  addEventListener("change", ({ target }) => {
    if (!target.matches("[data-select-all]")) return;
    for (const box of target.form.querySelectorAll("input[type=checkbox]")) box.checked = target.checked;
  });
}

// A view is a place on the world's square, from 0 to 1 east and south, and a zoom.
function viewOf(at) {
  const [longitude, latitude, zoom] = at.split(",").map(Number);
  const y = 0.5 - Math.asinh(Math.tan((latitude * Math.PI) / 180)) / (2 * Math.PI);
  return { x: longitude / 360 + 0.5, y, zoom };
}

function degreesOf({ x, y }) {
  const latitude = (Math.atan(Math.sinh(Math.PI * (1 - 2 * y))) * 180) / Math.PI;
  return `${((x - 0.5) * 360).toFixed(7)},${latitude.toFixed(7)}`;
}

function setUpMap() {
  const map = byId("map");
  if (!map) return;
  const drawnView = () => viewOf(byId("map-drawing").dataset.at);
  const worldPixels = ({ zoom }) => 256 * 2 ** zoom;
  let view = drawnView();
  let drag = null;
  let timer;
  // Each change takes a turn, and an answer counts only if there has been no later one.
  let turn = 0;

  const load = async (changes) => {
    const ownTurn = ++turn;
    const url = new URL(location.href);
    const size = `${map.clientWidth},${map.clientHeight}`;
    for (const [name, value] of Object.entries({ size, ...changes })) url.searchParams.set(name, value);
    history.replaceState(null, "", url);
    map.ariaBusy = "true";
    const isFresh = await redraw(url, "[data-redrawn]", () => turn === ownTurn);
    if (turn !== ownTurn) return;
    if (isFresh) view = drawnView();
    map.ariaBusy = "false";
  };
  const at = () => `${degreesOf(view)},${view.zoom.toFixed(3)}`;
  const pointAt = (dx, dy) => ({ x: view.x + dx / worldPixels(view), y: view.y + dy / worldPixels(view) });
  const findNearest = (dx, dy) => load({ at: at(), near: degreesOf(pointAt(dx, dy)) });

  // The old drawing follows at once, and the new one comes when the map has rested.
  const moveTo = (next) => {
    view = next;
    turn++;
    const drawn = drawnView();
    const [dx, dy] = [(drawn.x - view.x) * worldPixels(view), (drawn.y - view.y) * worldPixels(view)];
    byId("map-drawing").style.transform = `translate(${dx}px, ${dy}px) scale(${2 ** (view.zoom - drawn.zoom)})`;
    map.ariaBusy = "true";
    clearTimeout(timer);
    timer = setTimeout(() => load({ at: at() }), 120);
  };
  const pan = (dx, dy) => moveTo({ ...view, ...pointAt(dx, dy) });
  const zoomBy = (steps, dx = 0, dy = 0) => {
    const widest = Math.log2(Math.max(map.clientWidth, map.clientHeight) / 256);
    const zoom = Math.min(Math.max(view.zoom + steps, widest), Number(map.dataset.zoomMax));
    const kept = 1 - 2 ** (view.zoom - zoom);
    moveTo({ ...pointAt(dx * kept, dy * kept), zoom });
  };
  const fromMiddle = ({ clientX, clientY }) => {
    const { left, top, width, height } = map.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2];
  };

  map.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || event.target.closest("button")) return;
    map.setPointerCapture(event.pointerId);
    drag = { x: event.clientX, y: event.clientY, hasMoved: false };
  });
  map.addEventListener("pointermove", ({ clientX: x, clientY: y }) => {
    if (!drag || (!drag.hasMoved && Math.hypot(drag.x - x, drag.y - y) < 4)) return;
    pan(drag.x - x, drag.y - y);
    drag = { x, y, hasMoved: true };
  });
  map.addEventListener("pointerup", (event) => drag && !drag.hasMoved && findNearest(...fromMiddle(event)));
  map.addEventListener("lostpointercapture", () => (drag = null));
  map.addEventListener("click", ({ target }) => target.dataset.zoom && zoomBy(Number(target.dataset.zoom)));
  map.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomBy(Math.min(Math.max(-event.deltaY / 200, -1), 1), ...fromMiddle(event));
  });
  const keys = {
    ArrowLeft: () => pan(-100, 0),
    ArrowRight: () => pan(100, 0),
    ArrowUp: () => pan(0, -100),
    ArrowDown: () => pan(0, 100),
    "+": () => zoomBy(1),
    "=": () => zoomBy(1),
    "-": () => zoomBy(-1),
    Enter: () => findNearest(0, 0),
  };
  map.addEventListener("keydown", (event) => {
    if (event.target !== map || event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  });
  new ResizeObserver(() => load({})).observe(map);
}

addEventListener("DOMContentLoaded", () => {
  for (const setUp of [setUpTheme, setUpNavigation, setUpLive, setUpShortcuts, setUpMap]) setUp();
});
