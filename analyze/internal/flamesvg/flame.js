// This script redraws the flame graph from the data in the file, at the width of the window, and lets the reader zoom
// and search. A frame's name only ever becomes a text node, so it cannot inject markup.
(svg => {
  "use strict";
  const data = JSON.parse(svg.querySelector("metadata").textContent);
  const [margin, headerHeight, rowHeight, letterWidth, minLabelLetters] = data.layout;
  const picture = svg.querySelector(".frames");
  const statusLine = svg.querySelector(".detail");

  // These are in pixels.
  const toolbarWidth = 600;
  const labelPadding = 3;
  const minVisibleWidth = 0.5;
  // A frame narrower than this is highlighted for a match below it, which would be too small to see.
  const narrowFrameWidth = 4;

  // buildTree links the frames, which the data lists in depth-first order, and returns the root.
  function buildTree() {
    const ancestors = [];
    for (const [depth, name, fill, current, baseline] of data.frames) {
      const frame = {depth, name, fill, current, baseline, parent: ancestors[depth - 1], children: []};
      frame.parent?.children.push(frame);
      ancestors[depth] = frame;
    }
    return ancestors[0];
  }

  const root = buildTree();
  const frameOfElement = new WeakMap();
  let zoomedFrame = root;
  // widthField is "current" or "baseline". It says which of a frame's two times sets its width.
  let widthField = "current";
  // nameMatches has a boolean for each name during a search, and is null otherwise.
  let nameMatches = null;

  // addElement appends an SVG element with attributes and text to a parent, and returns it.
  function addElement(parent, tag, attributes = {}, text = "", namespace = svg.namespaceURI) {
    const element = parent.appendChild(document.createElementNS(namespace, tag));
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return element;
  }

  // addHTML is addElement for an HTML element.
  function addHTML(parent, tag, attributes, text) {
    return addElement(parent, tag, attributes, text, "http://www.w3.org/1999/xhtml");
  }

  const toolbar = addElement(svg, "foreignObject", {y: 6, width: toolbarWidth, height: 32});
  const controls = addHTML(toolbar, "div", {class: "controls"});
  const matchSummary = addHTML(controls, "span", {class: "matched", role: "status"});
  const searchBox = addHTML(controls, "input", {
    type: "search", placeholder: "Search: text or /regexp/", "aria-label": "Search",
  });
  const swapButton = data.differential ? addHTML(controls, "button", {class: "swap"}) : null;
  const resetButton = addHTML(controls, "button", {class: "reset"}, "Reset");

  // formatDuration writes nanoseconds with three significant digits, as the reports do.
  function formatDuration(value) {
    const units = ["ns", "µs", "ms", "s"];
    let unit = 0;
    while (value >= 999.5 && unit < units.length - 1) {
      value /= 1000;
      unit++;
    }
    let decimals = 0;
    if (unit > 0 && value < 99.95) decimals = value < 9.995 ? 2 : 1;
    return `${value.toFixed(decimals)} ${units[unit]}`;
  }

  // formatChange writes how a time has changed since the baseline.
  function formatChange(current, baseline) {
    if (!baseline) return "new";
    if (!current) return "gone";
    const sign = current < baseline ? "−" : "+";
    return `${sign}${Math.abs(100 * (current / baseline - 1)).toFixed(1)}%`;
  }

  // describeTime writes a frame's time with its share of the whole, or with its change in a differential graph.
  function describeTime({current, baseline}) {
    if (data.differential) {
      return `${formatDuration(baseline)} → ${formatDuration(current)} (${formatChange(current, baseline)})`;
    }
    const percent = 100 * current / (root.current || 1);
    return `${formatDuration(current)}, ${percent.toFixed(1)}%`;
  }

  // truncate shortens a name to so many letters. It keeps the end of a Python frame, where such frames differ,
  // and both ends of any other name.
  function truncate(name, maxLetters) {
    const letters = [...name];
    if (letters.length <= maxLetters) return name;
    const isPythonFrame = /\): |^nn\.Module: /.test(name);
    const tail = isPythonFrame ? maxLetters - 1 : Math.floor(maxLetters / 4);
    return letters.slice(0, maxLetters - tail - 1).join("") + "…" + letters.slice(letters.length - tail).join("");
  }

  const isMatch = frame => nameMatches?.[frame.name] && frame !== root;

  // classOf returns the CSS class that highlights a match, or that dims the ancestors of the zoomed frame.
  function classOf(frame, width) {
    if (isMatch(frame) || frame.containsMatch && width < narrowFrameWidth) return "found";
    return frame.depth < zoomedFrame.depth ? "above" : "";
  }

  // drawFrame adds one frame's box, with its tooltip and as much of its label as fits.
  function drawFrame(frame, x, width) {
    const name = data.names[frame.name];
    const y = headerHeight + frame.depth * rowHeight;
    const group = addElement(picture, "g", {transform: `translate(${x} ${y})`, class: classOf(frame, width)});
    addElement(group, "title", {}, `${name}\n${describeTime(frame)}`);
    addElement(group, "rect", {width, height: rowHeight - 1, fill: data.fills[frame.fill]});
    const maxLetters = Math.floor((width - 2 * labelPadding) / letterWidth);
    if (maxLetters >= Math.min(name.length, minLabelLetters)) {
      const fullLabel = `${name}  ${describeTime(frame)}`;
      const label = fullLabel.length <= maxLetters ? fullLabel : truncate(name, maxLetters);
      addElement(group, "text", {x: labelPadding, y: 12.5}, label);
    }
    frameOfElement.set(group, frame);
  }

  // redraw draws the zoomed frame and its ancestors at full width, and its descendants to scale.
  function redraw() {
    const fullWidth = svg.getBoundingClientRect().width - 2 * margin;
    const scale = fullWidth / (zoomedFrame[widthField] || 1);
    picture.replaceChildren();
    for (let frame = zoomedFrame.parent; frame; frame = frame.parent) drawFrame(frame, margin, fullWidth);

    let maxDepth = zoomedFrame.depth;
    const pending = [[zoomedFrame, margin]];
    while (pending.length > 0) {
      let [frame, x] = pending.pop();
      drawFrame(frame, x, frame === zoomedFrame ? fullWidth : Math.max(frame[widthField] * scale, 1));
      maxDepth = Math.max(maxDepth, frame.depth);
      for (const child of frame.children) {
        const width = child[widthField] * scale;
        if (width >= minVisibleWidth) pending.push([child, x]);
        x += width;
      }
    }
    picture.classList.toggle("searching", nameMatches !== null);
    svg.setAttribute("height", headerHeight + (maxDepth + 1) * rowHeight + margin);
    toolbar.setAttribute("x", margin + fullWidth - toolbarWidth + 2);
    if (swapButton) swapButton.textContent = widthField === "current" ? "Widths: after" : "Widths: baseline";
  }

  // markMatches sets containsMatch on a frame and its descendants, and returns the time under the matches among them.
  // Time under several matching frames counts once.
  function markMatches(frame) {
    const matched = {current: 0, baseline: 0};
    frame.containsMatch = isMatch(frame);
    for (const child of frame.children) {
      const inChild = markMatches(child);
      matched.current += inChild.current;
      matched.baseline += inChild.baseline;
      frame.containsMatch ||= child.containsMatch;
    }
    return isMatch(frame) ? frame : matched;
  }

  // matcherFor returns a test of names for a query: a /regexp/, or else plain text. Both ignore case.
  // It throws if the regular expression is not valid.
  function matcherFor(query) {
    const source = /^\/(.+)\/$/.exec(query)?.[1];
    if (!source) return name => name.toLowerCase().includes(query.toLowerCase());
    const pattern = new RegExp(source, "i");
    return name => pattern.test(name);
  }

  // search highlights the frames that match the search box, and shows their total time.
  function search() {
    nameMatches = null;
    matchSummary.textContent = "";
    try {
      if (searchBox.value) nameMatches = data.names.map(matcherFor(searchBox.value));
    } catch {
      matchSummary.textContent = "Not a regular expression";
    }
    const matched = markMatches(root);
    if (nameMatches) matchSummary.textContent = root.containsMatch ? describeTime(matched) : "No match";
    redraw();
  }

  // swapWidths switches between the current widths and the baseline's, and zooms out of a frame that then has none.
  function swapWidths() {
    widthField = widthField === "current" ? "baseline" : "current";
    while (zoomedFrame.parent && !zoomedFrame[widthField]) zoomedFrame = zoomedFrame.parent;
    redraw();
  }

  // reset zooms out fully and ends the search.
  function reset() {
    zoomedFrame = root;
    searchBox.value = "";
    search();
  }

  // showHint puts the instructions on the status line.
  function showHint() {
    statusLine.textContent = "Click a frame to zoom in, and one above it to zoom out.";
    if (data.differential) statusLine.textContent += " Frames that are gone show with the baseline's widths.";
  }

  const frameUnder = event => frameOfElement.get(event.target.parentNode);
  picture.addEventListener("click", event => {
    zoomedFrame = frameUnder(event) ?? zoomedFrame;
    redraw();
  });
  picture.addEventListener("mouseover", event => {
    const frame = frameUnder(event);
    if (frame) statusLine.textContent = `${describeTime(frame)}: ${data.names[frame.name]}`;
  });
  picture.addEventListener("mouseleave", showHint);
  searchBox.addEventListener("input", search);
  swapButton?.addEventListener("click", swapWidths);
  resetButton.addEventListener("click", reset);
  addEventListener("keydown", event => {
    const isTyping = event.target.tagName?.toLowerCase() === "input";
    if (event.key === "Escape" && (!isTyping || event.target === searchBox)) reset();
    if (event.key === "/" && !isTyping) {
      event.preventDefault();
      searchBox.focus();
    }
  });
  addEventListener("resize", redraw);

  svg.removeAttribute("viewBox");
  svg.setAttribute("width", "100%");
  showHint();
  redraw();
})(document.currentScript.parentNode);
