// Draws figures into cards. While a run goes on, drawing rests between turns and skips what is out of sight.

const AXES = ["round", "time", "bytes"];
const REST_PER_WORK = 100;
const LONGEST_REST = 6000;

const painter = {
  live: false,
  stale: new Set(),
  busy: false,
  wake: () => {},

  ask(card, now) {
    this.stale.add(card);
    if (now || !this.live) this.wake();
    if (!this.busy) this.work();
  },

  async work() {
    this.busy = true;
    await Promise.resolve(); // Lets the caller finish asking.
    for (let due; (due = [...this.stale].filter((card) => !this.live || card.isWanted())).length; ) {
      let work = 0;
      for (const card of due) {
        this.stale.delete(card);
        const [began, renewed] = [performance.now(), Boolean(card.view)];
        await card.draw().catch(console.error);
        if (renewed) work += performance.now() - began;
        await new Promise((resolve) => setTimeout(resolve)); // News gets through between cards.
      }
      if (this.live) {
        await new Promise((resolve) => {
          this.wake = resolve;
          setTimeout(resolve, Math.min(REST_PER_WORK * work, LONGEST_REST));
        });
      }
    }
    this.busy = false;
  },
};

class Card {
  constructor() {
    this.axis = AXES[0];
    this.title = make("h2");
    this.axes = make("div", { className: "axes" });
    this.chart = make("div", { className: "chart" });
    this.note = make("p", { className: "note" });
    const heading = make("div", { className: "heading" }, this.title, this.axes);
    this.element = make("figure", { className: "card" }, heading, this.chart, this.note);
    new IntersectionObserver(([entry]) => {
      this.inSight = entry.isIntersecting;
      if (this.inSight && painter.stale.has(this)) painter.ask(this, true);
    }).observe(this.element);
    new ResizeObserver(() => {
      if (this.width !== undefined && this.width !== this.chart.clientWidth) painter.ask(this, true);
    }).observe(this.element);
  }

  isWanted() {
    return this.inSight && !document.hidden;
  }

  // `variants` maps each axis to the figure that is drawn against it.
  show(variants) {
    this.variants = variants;
    if (!variants.has(this.axis)) this.axis = AXES[0];
    const figure = variants.get(this.axis);
    this.element.dataset.figure = figure.name;
    write(this.title, figure.title);
    write(this.note, figure.note);
    this.axes.hidden = variants.size < 2;
    const buttons = [...variants.keys()].map((axis) => [axis, axis === this.axis]);
    fill(this.axes, buttons, ([axis, chosen]) =>
      make("button", { ariaPressed: String(chosen), onclick: () => this.choose(axis) }, axis),
    );
    painter.ask(this, !this.view);
  }

  choose(axis) {
    this.axis = axis;
    this.show(this.variants);
    painter.wake();
  }

  async draw() {
    const width = (this.width = this.chart.clientWidth);
    if (!width) return;
    const { datasets, ...spec } = this.variants.get(this.axis).spec;
    const frame = JSON.stringify([spec, width]);
    const before = this.data;
    this.data = new Map(Object.entries(datasets).map(([name, points]) => [name, JSON.stringify(points)]));
    if (frame === this.frame) {
      const changed = [...this.data].filter(([name, points]) => points !== before.get(name));
      for (const [name, points] of changed) this.view.data(name, JSON.parse(points));
      if (changed.length) await this.view.resize().runAsync();
      return;
    }
    this.view?.finalize();
    const autosize = { type: "fit-x", contains: "padding" };
    const legend = { ...spec.config.legend, labelLimit: width - 80 };
    const sized = { ...spec, width, autosize, datasets: structuredClone(datasets), config: { ...spec.config, legend } };
    // `ast` interprets expressions, since the page's policy forbids eval.
    const options = { mode: "vega-lite", actions: false, renderer: "svg", ast: true, defaultStyle: false };
    this.view = (await vegaEmbed(this.chart, sized, options)).view;
    this.frame = frame;
  }
}

function showFigures(container, figures) {
  const wanted = new Map();
  for (const figure of figures) {
    const [, name = figure.name, axis = AXES[0]] = figure.name.match(/^(accuracy|loss)-(time|bytes)$/) ?? [];
    wanted.set(name, (wanted.get(name) ?? new Map()).set(axis, figure));
  }
  const cards = (container.cards ??= new Map());
  fill(container, [...wanted.keys()], (name) => {
    if (!cards.has(name)) cards.set(name, new Card());
    return cards.get(name).element;
  });
  for (const [name, variants] of wanted) cards.get(name).show(variants);
}
