// While a watch runs, fetch its ranking and figures each second. `draw` is from keywatch/charts.js.
const ranking = document.querySelector("[data-watch]");

async function refreshWatch() {
  const response = await fetch(ranking.dataset.watch).catch(() => null);
  if (response?.status === 204 || response?.redirected) return location.reload();
  if (response?.ok) {
    const { html, figures } = await response.json();
    ranking.innerHTML = html;
    for (const [name, figure] of Object.entries(figures)) {
      const element = document.querySelector(`[data-figure="${name}"] .chart`);
      element.figure = figure;
      draw(element);
    }
  }
  setTimeout(refreshWatch, 1000);
}

if (ranking) setTimeout(refreshWatch, 500);
