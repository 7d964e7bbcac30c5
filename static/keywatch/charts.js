// Draws each figure from keywatch/charts.py, and again when the theme changes.
function themed(value, element) {
  // A variable may hold light-dark(), which only a real property resolves.
  return JSON.parse(JSON.stringify(value), (_, item) => {
    if (typeof item !== "string" || !/^var\(--[\w-]+\)$/.test(item)) return item;
    element.style.color = item;
    return getComputedStyle(element).color;
  });
}

function draw(element) {
  const axis = { gridcolor: "var(--hairline-color)", linecolor: "var(--hairline-color)", zeroline: false, automargin: true, fixedrange: true };
  const layout = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { color: "var(--body-quiet-color)", family: getComputedStyle(element).fontFamily, size: 12 },
    colorway: [1, 2, 3, 4, 5, 6, 7, 8].map((number) => `var(--series-${number})`),
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: "var(--card-bg)", font: { color: "var(--body-fg)" }, align: "left" },
    barcornerradius: 3,
    xaxis: axis,
    yaxis: axis,
  };
  const figure = { data: element.figure.data, layout: { ...element.figure.layout, template: { layout } } };
  return Plotly.react(element, { ...themed(figure, element), config: { displayModeBar: false, responsive: true } });
}

function follow({ points: [point] }) {
  if (typeof point.customdata !== "string" || !/^\/\w/.test(point.customdata)) return true;
  location.assign(point.customdata);
  return false;
}

const charts = document.querySelectorAll(".chart");
for (const element of charts) {
  element.figure = JSON.parse(element.querySelector("script").textContent);
  element.style.height = `${element.figure.layout.height}px`;
  draw(element).then(() => {
    element.on("plotly_click", follow);
    element.on("plotly_treemapclick", follow);
  });
}
const redraw = () => charts.forEach(draw);
new MutationObserver(redraw).observe(document.documentElement, { attributeFilter: ["data-theme"] });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
