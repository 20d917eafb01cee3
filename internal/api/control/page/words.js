// Turns numbers, times and names into text.

export const number = (n = 0) => n.toLocaleString();
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const short = (pod) => pod.slice(pod.indexOf('/') + 1);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text) + (/[.?]$/.test(text) ? '' : '.');

export const secondsBetween = (from, to) => (new Date(to) - new Date(from)) / 1000;

export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(Math.floor(seconds), 0)} s`;
  if (hours < 1) return `${minutes} min`;
  if (hours < 48) return minutes % 60 ? `${hours} h ${minutes % 60} min` : `${hours} h`;
  return count(Math.floor(hours / 24), 'day');
}

const hoursAndMinutes = { hour: '2-digit', minute: '2-digit', hourCycle: 'h23' };
const [minuteFormat, secondFormat, dayFormat] = [
  hoursAndMinutes, { ...hoursAndMinutes, second: '2-digit' }, { month: 'short', day: 'numeric' },
].map((options) => new Intl.DateTimeFormat(undefined, options));

export const minute = (time) => minuteFormat.format(new Date(time));
export const timeZone = secondFormat.resolvedOptions().timeZone;

// clock gives the day too, unless it is today.
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return (today ? '' : `${dayFormat.format(date)}, `) + secondFormat.format(date);
}
