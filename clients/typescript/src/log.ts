/** Takes one line at a time. `console`, pino and winston all fit. */
export interface Logger {
  debug(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

/** Leaves out debug lines, and writes the rest to stderr. */
export const CONSOLE: Logger = {
  debug: () => undefined,
  warn: (message) => console.warn(`fourfold: ${message}`),
  error: (message) => console.error(`fourfold: ${message}`),
};

/** A logger that throws must not cost an entry its acknowledgement, or a call its retry. */
export function guarded(logger: Logger): Logger {
  const at = (level: keyof Logger) => (message: string) => {
    try {
      logger[level](message);
    } catch {
      CONSOLE[level](message);
    }
  };
  return { debug: at("debug"), warn: at("warn"), error: at("error") };
}

/** Quotes others' text so that it cannot forge a line. JSON leaves some control characters bare. */
export function quote(text: string): string {
  const escape = (character: string) =>
    `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(text).replace(/[\u007f-\u009f\u2028\u2029]/g, escape);
}

export function formatMs(ms: number): string {
  if (ms === 0 || ms % 1000 !== 0) return `${ms} ms`;
  if (ms % 60_000 !== 0) return `${ms / 1000} s`;
  if (ms % 3_600_000 !== 0) return `${ms / 60_000} min`;
  return `${ms / 3_600_000} h`;
}
