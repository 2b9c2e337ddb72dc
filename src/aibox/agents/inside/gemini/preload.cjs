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
