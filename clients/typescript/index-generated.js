// Writes one module that re-exports all generated ones, so a new proto file needs no edit here.
import { readdirSync, writeFileSync } from "node:fs";

const lines = readdirSync("src/gen/fourfold/v1")
  .sort()
  .map((file) => `export * from "./fourfold/v1/${file.replace(/\.ts$/, ".js")}";\n`);
writeFileSync("src/gen/index.ts", lines.join(""));
