// Usage: node run-app.js CHROMIUM FOLDER. Serves the folder's app.js, and prints what its `run` returns.
"use strict";
const { readFile } = require("node:fs/promises");
const { createServer } = require("node:http");
const { basename, extname } = require("node:path");
const { chromium } = require("playwright-core");

const [executablePath, folder] = process.argv.slice(2);
const TYPES = { ".js": "text/javascript", ".wasm": "application/wasm" };
const WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--disable-quic"];

const server = createServer(async ({ url }, response) => {
  const type = TYPES[extname(url)];
  response.setHeader("content-type", type ?? "text/html");
  response.end(type ? await readFile(`${folder}/${basename(url)}`) : "<!doctype html>");
});

server.listen(0, "127.0.0.1", async () => {
  const browser = await chromium.launch({ executablePath, args: WEBGPU });
  try {
    const page = await browser.newPage();
    page.on("console", (message) => console.error(message.text()));
    page.on("pageerror", (error) => (console.error(error), (process.exitCode = 1), browser.close()));
    await page.goto(`http://127.0.0.1:${server.address().port}/`);
    console.log(await page.evaluate(async () => {
      const app = await import("/app.js");
      await app.default();
      return app.run();
    }));
  } finally {
    await browser.close();
    server.close();
  }
});
