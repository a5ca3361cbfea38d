// The one message, which lies over the map and so is always in view.
import { $, button, html } from "./dom.js";

const NOTE_TIME = 6000; // milliseconds; errors stay until they are dismissed
let timer;

export function dismiss() {
  $("message").hidden = true;
}

export function say(text, isError = false, answers = []) {
  clearTimeout(timer);
  $("message-text").textContent = text;
  $("answers").replaceChildren(...answers);
  $("message").classList.toggle("error", isError);
  $("message").hidden = false;
  if (!isError) timer = setTimeout(dismiss, NOTE_TIME);
}

/** Take a message back, unless another has replaced it. */
export function retract(text) {
  if ($("message-text").textContent === text) dismiss();
}

const QUESTIONS = {
  background: (answer) =>
    ["black", "white", "transparent"].map((background) =>
      button({}, () => answer({ background }), `Background is ${background}`),
    ),
  kind: (answer) => [button({}, () => answer({ kind: "building" }), "Read all as buildings")],
  metres(answer) {
    const field = html("input", { type: "number", step: "any", placeholder: "m a pixel" });
    return [field, button({}, () => answer({ metres: field.valueAsNumber }), "Open")];
  },
};

/** Run an action and show why it fails. If an answer would settle that, ask, and run it again. */
export async function attempt(action, answers = {}) {
  try {
    await action(answers);
  } catch (error) {
    const again = (more) => {
      dismiss();
      attempt(action, { ...answers, ...more });
    };
    say(error.message, true, QUESTIONS[error.asks]?.(again));
  }
}

$("dismiss").onclick = dismiss;
