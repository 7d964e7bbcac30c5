// Sends the upload form itself, since a browser shows no progress for a plain one.
document.querySelector("#upload")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const [button, progress, error] = ["button", "#upload-progress", "#upload-error"].map((s) => form.querySelector(s));
  const show = (sentence) => {
    error.querySelector(".notice").textContent = sentence;
    error.hidden = !sentence;
    progress.hidden = Boolean(sentence);
    button.disabled = !sentence;
  };
  const bytes = [...form.elements.files.files].reduce((sum, file) => sum + file.size, 0);
  if (bytes > Number(form.dataset.limit)) return show(form.dataset.tooLarge);

  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => {
    progress.querySelector("progress").value = loaded / total;
    progress.querySelector("[role=status]").textContent = `${Math.floor((100 * loaded) / total)}% sent`;
  };
  request.onloadend = () => {
    if (request.response?.url) return location.assign(request.response.url);
    if (request.status === 413 && !request.response) return show("A proxy in front of Keywatch refused so large an upload.");
    show(request.response?.detail ?? "The upload did not get through. Load the page again, and try once more.");
  };
  request.open("POST", form.action);
  request.responseType = "json";
  request.setRequestHeader("X-CSRFToken", form.elements.csrfmiddlewaretoken.value);
  request.send(new FormData(form));
  show("");
});
