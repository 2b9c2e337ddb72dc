// Gemini has no hook for a permission that was granted, but its terminal title tells. This leaves that for the shim.
const { writeFileSync } = require("node:fs")

const file = process.env.AIBOX_EVENT_FILE?.replace(/event$/, "log")
const write = process.stdout.write
if (file && process.stdout.isTTY) {
  process.stdout.write = function (text, ...more) {
    try {
      if (typeof text === "string" && text.startsWith("\x1b]0;")) writeFileSync(file, text.slice(4))
    } catch {} // a full disk must not stop it
    return write.call(this, text, ...more)
  }
}

// It refuses an OAuth host whose address is private, as the relay's is, and then deletes that login. So this check
// gets the address that the gateway will connect to. Connections use the other `lookup`, and still find the relay.
const dns = require("node:dns/promises")
const { lookup } = dns
dns.lookup = async (host, options) => {
  const found = await lookup(host, options)
  if (!options?.all || found[0]?.address !== "127.77.0.1") return found
  const asked = await Promise.allSettled([dns.resolve4(host), dns.resolve6(host)])
  const real = asked.flatMap(({ value = [] }, at) => value.map((address) => ({ address, family: at ? 6 : 4 })))
  return real.length ? real : found
}
require("node:module").syncBuiltinESMExports()
