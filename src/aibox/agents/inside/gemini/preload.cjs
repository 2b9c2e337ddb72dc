// Gemini has no hook for a permission that was granted, but its terminal title tells. This leaves that for the shim.
// With such titles switched off, its clock tells: that is drawn each second while it works, and a dialog hides it.
const { writeFileSync } = require("node:fs")

const CLOCK = /\(esc to cancel, \d+[smh]/
const STOPPED_AFTER = 3 // ticks, and not seconds, so that a wait for the CPU does not count

const file = process.env.AIBOX_EVENT_FILE?.replace(/event$/, "log")
const write = process.stdout.write
let titleTells, ticker, ticks

function leave(title) {
  try {
    writeFileSync(file, title)
  } catch {} // a full disk must not stop it
}

function follow(text) {
  if (text.startsWith("\x1b]0;")) {
    titleTells = !text.startsWith("Gemini CLI", 4)
    ticker = clearInterval(ticker)
    leave(text.slice(4))
  } else if (!titleTells && CLOCK.test(text)) {
    ticks = 0
    if (!ticker) leave("✦")
    ticker ??= setInterval(tick, 1000).unref()
  }
}

function tick() {
  if (++ticks < STOPPED_AFTER) return
  ticker = clearInterval(ticker)
  leave("")
}

if (file && process.stdout.isTTY) {
  process.stdout.write = function (text, ...more) {
    if (typeof text === "string") follow(text)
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
