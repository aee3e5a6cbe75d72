// The page's address holds the view and the selection, so that a link, a reload and Back all keep them.
let addressTimer, firstView;

function address() {
  const isFirstView = view.start === firstView.start && view.length === firstView.length;
  const place = { ...selection.place };
  if (!isFirstView || Object.keys(place).length) place.view = `${Math.round(view.start)},${Math.round(view.length)}`;
  return location.href.split("#")[0] + ("view" in place ? "#" + String(new URLSearchParams(place)).replaceAll("%2C", ",") : "");
}

function updateAddress() {
  clearTimeout(addressTimer);
  if (address() !== location.href) history.replaceState(null, "", address());
}

// Browsers limit how often the address may change, and dragging would exceed that.
function updateAddressSoon() {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(updateAddress, 100);
}

// Call it before going elsewhere, so that Back returns here.
function keepInHistory() {
  updateAddress();
  history.pushState(null, "", location.href);
}

// Returns whether the address names a view.
function followAddress() {
  const place = new URLSearchParams(location.hash.slice(1));
  const pair = (key) => [place.get(key)?.split(",").map(Number)].find((numbers) => numbers?.length === 2 && numbers.every(Number.isFinite));
  const event = place.has("event") && events[Number(place.get("event"))], idle = pair("idle");
  show(...(pair("view") ?? [firstView.start, firstView.length]));
  if (idle) selectIdle({ start: idle[0], end: idle[1] }, place.get("cause"));
  else select(event || null);
  if (event) reveal(event);
  draw();
  return pair("view") !== undefined;
}

function startFollowingAddress() {
  firstView = { ...view };
  addEventListener("popstate", followAddress);
  if (followAddress()) scrollToTimeline();
}
