// The plan editor. Each module wires up its own part of the page, and follows state.js.
import "./alternatives.js";
import "./drawing.js";
import "./files.js";
import "./inspector.js";
import "./keys.js";
import { attempt } from "./messages.js";
import "./panels.js";
import "./pointer.js";
import "./results.js";
import { start } from "./sites.js";

attempt(start);
