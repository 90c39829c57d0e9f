/** Node runs a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export function positiveInteger(name: string, value: number): number {
  if (!Number.isSafeInteger(value) || value < 1) {
    throw new RangeError(`${name} must be a positive integer, not ${value}`);
  }
  return value;
}

/** Checks a time, and cuts it to what a timer can wait, so that Infinity works too. */
export function milliseconds(name: string, value: number): number {
  if (!(value >= 0)) throw new RangeError(`${name} must be 0 or more, not ${value}`);
  return Math.min(value, MAX_TIMER_MS);
}
