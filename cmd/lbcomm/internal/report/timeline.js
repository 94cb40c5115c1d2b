"use strict";
// Draws the timeline. Times are in nanoseconds. Users' names reach the page only
// through fillText and textContent.

/** @typedef {[start: number, length: number, busy: number, count: number, label: number]} Mark */
/** @typedef {{spans: Mark[][], calls: Mark[], waits: Mark[], late: Mark[]}} Row */
/** @typedef {{marks: Mark[], top: number, height: number, colour: string}} Track */

/** @type {{length: number, culprit: number, labels: string[], rows: Row[] | null}} */
const data = JSON.parse(document.getElementById("data").textContent);
const rows = data.rows ?? [];
const canvas = /** @type {HTMLCanvasElement} */ (document.getElementById("timeline"));
const tip = document.getElementById("tip");
const pen = canvas.getContext("2d");

const gutter = 76, axis = 22, narrowest = 100;
const depth = rows.reduce((most, row) => Math.max(most, row.spans.findLastIndex(marks => marks.length > 0) + 1), 0);
const rowHeight = Math.min(30 + 14 * depth, Math.max(420, Math.min(4 * rows.length, 1200)) / rows.length);
const height = axis + rowHeight * rows.length;
let from = 0, to = data.length;
/** @type {number | null} */
let dragFrom = null;

/** @type {(name: string) => string} */
const colour = name => getComputedStyle(document.body).getPropertyValue("--" + name);
/** @type {(time: number) => number} */
const xOf = time => gutter + (time - from) / (to - from) * (canvas.clientWidth - gutter);
/** @type {(x: number) => number} */
const timeAt = x => from + Math.max(0, x - gutter) / (canvas.clientWidth - gutter) * (to - from);

/** @type {(time: number, precision?: number) => string} */
function format(time, precision = time / 100) {
  const [scale, unit] = time >= 1e9 ? [1e9, "s"] : time >= 1e6 ? [1e6, "ms"] : time >= 1e3 ? [1e3, "µs"] : [1, "ns"];
  const decimals = Math.max(0, Math.ceil(Math.log10(scale / Math.max(1, precision))));
  return `${(time / scale).toFixed(decimals)} ${unit}`;
}

/** The tracks of each rank, in the order of painting. @type {Track[][]} */
const tracks = rows.map((row, rank) => {
  const top = axis + rank * rowHeight + rowHeight * 0.07, room = rowHeight * 0.86;
  const level = rowHeight < 14 ? 0 : room / (depth + 1.6);
  const below = { top: top + depth * level, height: Math.max(1, room - depth * level) };
  return [
    ...row.spans.slice(0, level ? depth : 0).map((marks, i) => ({ marks, top: top + i * level, height: level - 1, colour: "span" })),
    { marks: row.calls, ...below, colour: "call" },
    { marks: row.late, ...below, colour: "late" },
    { marks: row.waits, ...below, colour: "wait" },
  ];
});

/** @type {(track: Track) => void} */
function drawTrack(track) {
  const fill = colour(track.colour), scale = (canvas.clientWidth - gutter) / (to - from);
  const named = track.colour === "span" && track.height >= 10;
  pen.fillStyle = fill;
  for (const [start, length, busy, count, label] of track.marks) {
    if (start > to || start + length < from) continue;
    const left = gutter + (Math.max(start, from) - from) * scale;
    const exact = (Math.min(start + length, to) - Math.max(start, from)) * scale, width = Math.max(exact, 1);
    // A mark is as strong as the share of its width that its events fill.
    pen.globalAlpha = Math.max(0.1, Math.min(1, busy / Math.max(1, length)) * exact / width);
    pen.fillRect(left, track.top, named && width > 3 ? width - 1 : width, track.height);
    if (named && count === 1 && width > 24) {
      pen.fillStyle = colour("ink");
      pen.fillText(data.labels[label].slice(0, width / 7), left + 3, track.top + track.height / 2 + 1, width - 6);
      pen.fillStyle = fill;
    }
  }
  pen.globalAlpha = 1;
}

function drawAxis() {
  const rough = (to - from) * 130 / canvas.clientWidth, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  for (let time = Math.ceil(from / step) * step; time < to; time += step) {
    pen.fillStyle = colour("rule");
    pen.fillRect(xOf(time), 4, 1, height);
    pen.fillStyle = colour("faint");
    pen.fillText(format(time, step), xOf(time) + 4, 10);
  }
}

function drawRankNames() {
  const every = Math.ceil(14 / rowHeight), middle = (/** @type {number} */ rank) => axis + (rank + 0.5) * rowHeight;
  pen.font = "13px system-ui, sans-serif";
  pen.fillStyle = colour("faint");
  for (let rank = 0; rank < rows.length; rank += every) {
    if (data.culprit < 0 || Math.abs(rank - data.culprit) >= every) pen.fillText(`rank ${rank}`, 4, middle(rank), gutter - 8);
  }
  if (data.culprit >= 0) {
    const tall = Math.max(rowHeight, 14);
    pen.fillStyle = colour("late");
    pen.fillRect(0, middle(data.culprit) - tall / 2, gutter - 4, tall);
    pen.font = "bold 13px system-ui, sans-serif";
    pen.fillStyle = "#fff";
    pen.fillText(`rank ${data.culprit}`, 4, middle(data.culprit), gutter - 10);
  }
}

function draw() {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  pen.font = "11px system-ui, sans-serif";
  drawAxis();
  tracks.flat().forEach(drawTrack);
  drawRankNames();
}

/** @type {(event: PointerEvent) => string} */
function describe({ offsetX, offsetY }) {
  if (dragFrom !== null) return `zoom to ${format(Math.abs(timeAt(offsetX) - timeAt(dragFrom)))}`;
  const early = timeAt(offsetX - 1), late = timeAt(offsetX + 1);
  return (tracks[Math.floor((offsetY - axis) / rowHeight)] ?? [])
    .filter(track => offsetX > gutter && offsetY >= track.top && offsetY <= track.top + track.height)
    .flatMap(track => track.marks.filter(([start, length]) => start <= late && start + length >= early).slice(0, 3))
    .map(([, , busy, count, label]) => `${data.labels[label]}${count > 1 ? ` and ${count - 1} more` : ""}: ${format(busy)}`)
    .join("\n");
}

canvas.onpointermove = event => {
  tip.textContent = describe(event);
  tip.hidden = tip.textContent === "";
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - 380)}px`;
  tip.style.top = `${event.clientY + 14}px`;
};
canvas.onpointerleave = () => { tip.hidden = true; };
canvas.onpointerdown = event => {
  dragFrom = event.offsetX;
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointerup = ({ offsetX }) => {
  if (dragFrom !== null && Math.abs(offsetX - dragFrom) > 4) {
    const [first, last] = [timeAt(Math.min(dragFrom, offsetX)), timeAt(Math.max(dragFrom, offsetX))];
    [from, to] = [first, Math.max(last, first + narrowest)];
    draw();
  }
  dragFrom = null;
};
canvas.ondblclick = () => {
  [from, to] = [0, data.length];
  draw();
};
onresize = draw;
draw();
