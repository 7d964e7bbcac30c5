// An element with data-live="URL" shows that URL's HTML, fetched afresh each second.
// When the URL answers 204, the work is over, and the page is loaded again to show the result.
for (const element of document.querySelectorAll("[data-live]")) {
  const refresh = async () => {
    const response = await fetch(element.dataset.live).catch(() => null);
    if (response?.status === 204 || response?.redirected) return location.reload();
    if (response?.ok) element.innerHTML = await response.text();
    setTimeout(refresh, 1000);
  };
  setTimeout(refresh, 400);
}
