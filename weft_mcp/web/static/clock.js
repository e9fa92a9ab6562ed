// Times as people read them. The timer is quick only while something on the page counts seconds.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
let timer;

function roughly(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? UNITS.at(-1);
  const rest = { d: `${Math.floor((seconds % size) / 3600)}h`, h: `${Math.floor((seconds % size) / 60)}m` }[unit];
  return `${Math.floor(seconds / size)}${unit}${seconds < 3 * size && parseInt(rest) ? ` ${rest}` : ""}`;
}

function relative(moment) {
  const ago = (Date.now() - moment) / 1000;
  if (Math.abs(ago) >= 30 * 86400) return new Date(moment).toLocaleDateString(undefined, { dateStyle: "medium" });
  if (ago < -5) return ago > -60 ? "in under a minute" : `in ${roughly(-ago)}`;
  return ago < 60 ? "just now" : `${roughly(ago)} ago`;
}

function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function showTimes() {
  clearTimeout(timer);
  let delay = 30;
  for (const time of document.querySelectorAll("time")) write(time, relative(Date.parse(time.dateTime)));
  for (const counter of document.querySelectorAll("[data-since]")) {
    const seconds = Math.max(0, Date.now() / 1000 - counter.dataset.since);
    write(counter, roughly(seconds));
    if (seconds < 60) delay = 1;
  }
  if (!document.hidden) timer = setTimeout(showTimes, delay * 1000);
}
