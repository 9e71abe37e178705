// What the package promises: its size, its types, and the code in its README.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { gzipSync } from "node:zlib";
import ts from "typescript";
import { ROOT, startNode, test } from "./support.js";

const path = (name) => fileURLToPath(new URL(`../${name}`, import.meta.url));
const read = (name) => readFileSync(path(name), "utf8");
const compilerOptions = { target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.ES2022 };
const plain = (source) => ts.transpile(source, compilerOptions);

const blocks = [...read("README.md").matchAll(/^```ts\n(.*?)^```/gms)].map((match) => match[1]);
const program = blocks.join("\n");

test("the shipped code is under 15 KiB gzipped, and imports nothing", (t) => {
  const files = readdirSync(path("dist")).filter((name) => name.endsWith(".js"));
  const code = files.map((name) => read(`dist/${name}`)).join("");
  const size = gzipSync(code).length;
  t.diagnostic(`${size} bytes`);
  assert.match(code, /class Pico /);
  assert.ok(size < 15 * 1024, `${size} bytes`);
  const imports = ts.preProcessFile(code).importedFiles.map((file) => file.fileName);
  assert.deepEqual(
    imports.filter((name) => !name.startsWith("./")),
    [],
  );
  assert.equal(JSON.parse(read("package.json")).dependencies, undefined);
});

test("comments are shipped in the declarations, and not in the code", () => {
  assert.match(read("dist/stream.d.ts"), /\/\*\* Appends one record/);
  assert.doesNotMatch(read("dist/stream.js"), /^\s*\/[/*]/m);
});

test("the README's code is well typed, and values of the wrong type are not", () => {
  const misuse = `
    // @ts-expect-error
    orders.append({ item: 7 });
    // @ts-expect-error
    pico.appendAll([{ stream: orders, records: [{ body: "text" }] }]);
    // @ts-expect-error
    pico.stream<string>("/bytes");`;
  const file = path("readme.ts");
  const options = {
    ...compilerOptions,
    module: ts.ModuleKind.NodeNext,
    strict: true,
    skipLibCheck: true,
    types: ["node"],
    typeRoots: [path("node_modules/@types")],
  };
  const host = ts.createCompilerHost(options);
  host.readFile = (name) => (name === file ? program + misuse : ts.sys.readFile(name));
  const problems = ts.getPreEmitDiagnostics(ts.createProgram([file], options, host));
  assert.equal(ts.formatDiagnostics(problems, host), "");
});

test("the README's code prints what its comments say", async () => {
  const url = await startNode();
  const code = plain(program).replaceAll("http://127.0.0.1:4437", url);
  const { stdout } = await promisify(execFile)(
    process.execPath,
    ["--input-type=module", "-e", code],
    {
      cwd: path(""),
      env: { PICO_TOKEN: ROOT },
      timeout: 50_000,
    },
  );
  const promised = [...program.matchAll(/console\.log\(.*\/\/ (.*)/g)].map((match) => match[1]);
  assert.ok(promised.length > 0);
  assert.deepEqual(stdout.trimEnd().split("\n"), promised);
});
