// Writes what lists the generated files and services, so that a new one needs no edit here.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";

const directory = "src/gen/fourfold/v1";
const files = readdirSync(directory).sort();
const exports = files.map((file) => `export * from "./fourfold/v1/${file.slice(0, -3)}.js";\n`);
writeFileSync("src/gen/index.ts", exports.join(""));

const services = files
  .map((file) => readFileSync(`${directory}/${file}`, "utf8"))
  .flatMap((code) => [...code.matchAll(/^export const ((\w+)Service): GenService</gm)])
  .map(([, service, stem]) => ({ property: stem.toLowerCase(), service: `api.${service}` }));
const each = (line) => services.map(line).join("\n");
writeFileSync(
  "src/gen/services.ts",
  `import { bind, type Service } from "../service.js";
import type { Transport } from "../transport.js";
import * as api from "./index.js";

export class Services {
${each(({ property, service }) => `  readonly ${property}: Service<typeof ${service}>;`)}

  constructor(transport: Transport) {
${each(({ property, service }) => `    this.${property} = bind(${service}, transport);`)}
  }
}
`,
);
