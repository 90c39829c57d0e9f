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

/** For options that go into a request, where a misspelt one would change what is stored. */
export function refuseUnknown(name: string, options: object, known: readonly string[]): void {
  if (typeof options !== "object") throw new TypeError(`${name} must be an object`);
  const unknown = Object.keys(options).find((property) => !known.includes(property));
  if (unknown !== undefined) throw new TypeError(`${name} has no property "${unknown}"`);
}
