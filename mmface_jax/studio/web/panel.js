// Sends a tab's events to Python one at a time, and shows each answer.
// Gradio provides `element`, `props`, `server` and `upload`.

const LOST =
  "The studio did not answer. If it has stopped or restarted, open the address that it prints. " +
  "Your description and picks are kept.";
const waiting = [];
let saved = recall();
let timer;

// Each browser tab has its own copy, and a new tab starts from the latest one.
function recall() {
  try {
    return JSON.parse(sessionStorage.getItem(props.storage) ?? localStorage.getItem(props.storage));
  } catch {
    return null;
  }
}

function remember() {
  try {
    for (const store of [sessionStorage, localStorage]) {
      store.setItem(props.storage, JSON.stringify(saved));
    }
  } catch {
    props.problem = "This browser's storage is full or off, so a reload will lose your picks.";
  }
}

async function send(event) {
  // A moving slider needs only its latest value.
  if (event.moving && waiting.length > 1 && waiting.at(-1).moving === event.moving) waiting.pop();
  if (waiting.push(event) > 1) return;
  element.ariaBusy = "true";
  while (waiting.length) {
    clearTimeout(timer);
    await exchange(waiting[0]).catch(() => {
      props.problem = LOST;
      scheduleRefresh(5);
    });
    await Promise.resolve(); // Gradio redraws in a microtask.
    syncControls(waiting.shift());
  }
  element.ariaBusy = "false";
}

async function exchange({ action, name = "", value = "", file }) {
  if (file?.size > props.largest) {
    props.problem = `That file is larger than ${props.largest / 1e6} MB. Choose a smaller one.`;
    return scheduleRefresh(1);
  }
  element.classList.toggle("uploading", Boolean(file));
  try {
    if (file) value = (await upload(file)).path;
    const view = await server.act({ saved, event: { action, name, value } });
    await loadPictures(view.html);
    if (action !== "refresh" || view.problem || props.problem === LOST) props.problem = view.problem;
    props.value = view.html;
    saved = view.saved;
    if (props.storage && action !== "refresh") remember();
    if (view.refresh) scheduleRefresh(view.refresh);
  } finally {
    element.classList.remove("uploading");
  }
}

function scheduleRefresh(seconds) {
  timer = setTimeout(() => send({ action: "refresh" }), 1000 * seconds);
}

// An <img> shows its old face until the new one has loaded, so they are all loaded first.
function loadPictures(html) {
  const draft = Object.assign(document.createElement("div"), { innerHTML: html });
  const loading = [...draft.querySelectorAll("img")].filter((image) => !image.complete);
  return Promise.all(loading.map((x) => new Promise((done) => (x.onload = x.onerror = done))));
}

// A control shows the state, unless the user has changed it since.
function syncControls(answered) {
  for (const input of element.querySelectorAll("input:not([type=file])")) {
    const typing = input.type === "number" && input.matches(":focus") && input !== answered.control;
    if (input.type === "radio" || input.type === "checkbox") input.checked = input.defaultChecked;
    else if (!typing) input.value = input.defaultValue;
  }
  for (const { control, value, checked } of waiting) {
    if (control?.matches("[type=range], [type=number]")) control.value = value;
    else if (control?.matches("[type=radio], [type=checkbox]")) control.checked = checked;
  }
}

function report(control) {
  const { name, type, checked, files } = control;
  const event = { action: control.dataset.action, name, control, checked };
  if (type === "file") {
    if (files.length) send({ ...event, file: files[0] });
    control.value = ""; // The same file may be chosen again.
  } else {
    const value = type === "checkbox" && !checked ? "" : control.value;
    send({ ...event, value, moving: type === "range" && control });
  }
}

element.addEventListener("input", ({ target }) => target.type === "range" && report(target));
element.addEventListener("change", ({ target }) => target.type !== "range" && report(target));
element.addEventListener("click", ({ target }) => {
  if (target.closest("button")) report(target.closest("button"));
});
element.addEventListener("dragover", (event) => event.preventDefault());
element.addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) send({ action: "open", file: event.dataTransfer.files[0] });
});
if (props.farewell) {
  addEventListener("pagehide", () => navigator.sendBeacon(props.farewell, saved));
  addEventListener("pageshow", () => send({ action: "refresh" }));
}
send({ action: "refresh" });
