const isSample = JSON.parse(document.querySelector("main").dataset.isSample);
const [note, status, count, estimates] = ["note", "status", "count", "estimates"].map((id) => document.getElementById(id));
const listCards = () => [...document.querySelectorAll("article:not([hidden])")];
const getId = (card) => JSON.parse(card.dataset.id);
// The `decided_at` of each batch that this tab saved. It outlasts the reload that fetches the next page.
const undoKey = `undo:${location.pathname}`;
const undoStack = JSON.parse(sessionStorage.getItem(undoKey) ?? "[]");
let currentCard;
let pendingCount = 0;
let lastTask = Promise.resolve();
let isReloadRequired = false;

function showStatus(name, detail = "") {
  status.className = name;
  status.textContent = `${status.dataset[name]} ${detail}`;
}

async function postJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Tasks run in order, so that an undo follows the decision that it reverts.
function enqueueTask(task) {
  pendingCount += 1;
  document.body.ariaBusy = "true";
  lastTask = lastTask.then(task).catch((error) => showStatus("failed", error.message)).then(() => {
    sessionStorage.setItem(undoKey, JSON.stringify(undoStack));
    if (--pendingCount) return;
    if (isReloadRequired) return location.reload();
    document.body.ariaBusy = "false";
    loadEstimates();
  });
}

async function loadEstimates() {
  if (!isSample) return;
  const response = await fetch(`/estimates?language=${document.documentElement.lang}`);
  if (response.ok) estimates.innerHTML = await response.text();
}

async function loadSharedWords(card) {
  if (isSample || card !== currentCard || card.dataset.isExplained) return;
  card.dataset.isExplained = "true";
  const response = await fetch(`/shared-words?${new URLSearchParams({ comment_id: getId(card) })}`);
  const words = response.ok ? await response.json() : {};
  for (const element of card.querySelectorAll("[data-shared]")) {
    element.textContent = (words[element.dataset.shared] ?? ["?"]).join(" ") || element.parentElement.dataset.none;
  }
}

function focusCard(card) {
  if (!card) return;
  currentCard?.classList.remove("current");
  currentCard = card;
  card.classList.add("current");
  card.scrollIntoView({ block: "nearest" });
  setTimeout(loadSharedWords, 200, card); // not for the cards that the moderator only passes
}

function moveFocus(offset) {
  const cards = listCards();
  focusCard(cards[cards.indexOf(currentCard) + offset]);
}

function setHidden(cards, isHidden) {
  for (const card of cards) card.hidden = isHidden;
  if (count) count.textContent = Number(count.textContent) + (isHidden ? -cards.length : cards.length);
}

function saveDecision(verdict) {
  const cards = listCards();
  const selectedCards = cards.filter((card) => card.querySelector(":checked"));
  const targets = selectedCards.length ? selectedCards : cards.filter((card) => card === currentCard);
  if (!targets.length || isReloadRequired) return;
  const textHashes = Object.fromEntries(targets.map((card) => [getId(card), card.dataset.textHash]));
  const body = { text_hashes: textHashes, verdict, note: note.value, is_sample: isSample };
  note.value = "";
  setHidden(targets, true);
  focusCard(cards.slice(cards.indexOf(currentCard)).find((card) => !card.hidden) ?? listCards().at(-1));
  enqueueTask(async () => {
    let result;
    try {
      result = await postJson("/decisions", body);
    } catch (error) {
      setHidden(targets, false);
      focusCard(targets[0]);
      note.value ||= body.note;
      isReloadRequired = false;
      throw error;
    }
    if (result.decided_at) undoStack.push(result.decided_at);
    showStatus(result.skipped_ids.length ? "skipped" : "saved", result.skipped_ids.join(", "));
    isReloadRequired ||= !listCards().length;
  });
}

const actions = {
  keep: () => saveDecision("relevant"),
  confirm: () => saveDecision("off_topic"),
  reset: () => saveDecision("model"),
  select: () => currentCard?.querySelector("input").click(),
  selectAll() {
    const checkboxes = listCards().map((card) => card.querySelector("input"));
    const isChecked = !checkboxes.every((checkbox) => checkbox.checked);
    for (const checkbox of checkboxes) checkbox.checked = isChecked;
  },
  undo: () => enqueueTask(async () => {
    if (!undoStack.length) return;
    await postJson("/undo", { decided_at: undoStack.at(-1) });
    undoStack.pop();
    isReloadRequired = true;
  }),
  apply: () => enqueueTask(async () => showStatus((await postJson("/apply", {})).is_applied ? "applied" : "deferred")),
};

document.addEventListener("click", ({ target }) => {
  actions[target.closest("button")?.dataset.action]?.();
  focusCard(target.closest("article"));
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("select, input:not([type=checkbox])")) {
    if (event.target === note && ["Enter", "Escape"].includes(event.key)) note.blur();
    return;
  }
  const key = event.key.toLowerCase();
  const button = [...document.querySelectorAll("button")].find((each) => each.dataset.key === key);
  if (key === "arrowdown" || key === "arrowup") moveFocus(key === "arrowdown" ? 1 : -1);
  else if (key === "n") note.focus();
  else if (button && !event.repeat) button.click(); // a held key must not decide unread comments
  else return;
  event.preventDefault();
});

document.querySelector("form")?.addEventListener("change", (event) => event.currentTarget.submit());
addEventListener("beforeunload", (event) => pendingCount && event.preventDefault());
history.scrollRestoration = "manual";
focusCard(listCards()[0]);
loadEstimates();
