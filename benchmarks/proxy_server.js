// The server behind bench_proxy.py: two bytes at /, and 200 MB at /large.
const large = Buffer.alloc(200_000_000);
require("node:http")
  .createServer((request, response) => response.end(request.url === "/large" ? large : "ok"))
  .listen(3000, "0.0.0.0");
