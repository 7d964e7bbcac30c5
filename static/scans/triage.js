// Conveniences only: every form here works without them.

for (const decision of document.querySelectorAll(".decision")) {
  const action = decision.querySelector("[name=action]");
  const show = () => {
    for (const label of decision.querySelectorAll("[data-for]")) {
      label.hidden = !label.dataset.for.split(" ").includes(action.value);
    }
    for (const input of decision.querySelectorAll("[data-required-for]")) {
      input.required = input.dataset.requiredFor === action.value;
    }
  };
  action.addEventListener("change", show);
  show();
}

for (const form of document.querySelectorAll("form.listing:has([data-tick-all])")) {
  const [all, across] = ["[data-tick-all]", "[name=select_across]"].map((each) => form.querySelector(each));
  const boxes = [...form.querySelectorAll("[name=_selected_action]")];
  form.addEventListener("change", ({ target }) => {
    if (target === all || target === across) for (const box of boxes) box.checked = target.checked;
    const ticked = boxes.filter((box) => box.checked).length;
    all.checked = ticked === boxes.length;
    if (across && !all.checked) across.checked = false;
    form.querySelector("[data-ticked]").textContent = ticked && !across?.checked ? `${ticked} selected` : "";
  });
}

for (const form of document.querySelectorAll("form[data-figures]")) {
  let timer;
  let newest = 0;
  const calculate = async () => {
    const turn = ++newest;
    const query = new URLSearchParams(new FormData(form));
    const response = await fetch(`${form.dataset.figures}?${query}`).catch(() => null);
    if (response?.redirected) return location.reload();
    const html = response?.ok ? await response.text() : "<p>The server did not answer. Try again.</p>";
    // Answers may overtake each other.
    if (turn === newest) document.getElementById("figures").innerHTML = html;
  };
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(calculate, 200);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    calculate();
  });
}
