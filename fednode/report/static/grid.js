// The grid of nodes by rounds. It is painted on a canvas, since it can have hundreds of thousands of cells.

const FIRST_TROUBLE = 3;
const TALLEST_GRID = 330;
const LARGEST_CELL = 26;
const SMALLEST_TROUBLE = 3;
const AXIS_HEIGHT = 20;

const grid = {
  canvas: byId("grid"),

  show(run) {
    this.run = run;
    const { nodes, rounds, names, colours } = run.grid;
    fill(byId("legend"), names, (name, mark) => make("span", {}, swatch(colours[mark]), name));
    const search = byId("search").value.trim();
    const troubled = (node) => Array.from({ length: rounds }).some((_, at) => this.mark(at, node) >= FIRST_TROUBLE);
    const onlyTroubled = byId("troubled").checked;
    this.rows = [...nodes.keys()].filter((node) => nodes[node].includes(search) && (!onlyTroubled || troubled(node)));
    this.paint();
    this.explain();
  },

  mark(column, node) {
    const { marks, nodes } = this.run.grid;
    return marks.charCodeAt(column * nodes.length + node) - 48;
  },

  paint() {
    const { canvas, rows } = this;
    const { nodes, rounds, first } = this.run.grid;
    const height = Math.min(TALLEST_GRID, rows.length * LARGEST_CELL);
    const scale = devicePixelRatio;
    canvas.style.height = `${height + AXIS_HEIGHT}px`;
    canvas.width = canvas.clientWidth * scale;
    canvas.height = (height + AXIS_HEIGHT) * scale;
    this.enlarged = false;
    if (!rounds || !rows.length || !canvas.width) return;
    const longest = rows.reduce((most, node) => Math.max(most, nodes[node].length), 0);
    this.left = Math.min(90, 10 + 7 * longest);
    this.cellWidth = Math.min(2 * LARGEST_CELL, (canvas.clientWidth - this.left - 8) / rounds);
    this.cellHeight = height / rows.length;
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    this.paintCells(pen, height);
    Object.assign(pen, { fillStyle: "#39424e", font: "11px Helvetica, Arial, sans-serif", textBaseline: "middle" });
    pen.textAlign = "right";
    for (let row = 0; row < rows.length; row += roundStep(this.cellHeight < 13 ? 24 / this.cellHeight : 1)) {
      const name = nodes[rows[row]];
      const y = Math.max(6, (row + 0.5) * this.cellHeight);
      pen.fillText(name.length > 12 ? `…${name.slice(-11)}` : name, this.left - 6, y, this.left - 6);
    }
    pen.textAlign = "center";
    const step = roundStep(34 / this.cellWidth);
    for (let round = Math.ceil(first / step) * step; round < first + rounds; round += step) {
      pen.fillText(round, this.left + (round - first + 0.5) * this.cellWidth, height + 11);
    }
  },

  paintCells(pen, height) {
    const { rows, cellWidth, cellHeight } = this;
    const { rounds, colours } = this.run.grid;
    const gap = (size) => (size >= 7 ? 1.5 : 0);
    const box = (column, row, colour, least) => {
      const [wide, tall] = [cellWidth, cellHeight].map((size) => Math.max(least, size - gap(size)));
      pen.fillStyle = colour;
      pen.fillRect(this.left + column * cellWidth, Math.min(row * cellHeight, height - tall), wide, tall);
    };
    const troubles = [];
    const small = cellWidth < 7 || cellHeight < 7;
    // Small cells are the pixels of a picture that is then stretched, which is far quicker than a box for each.
    const picture = new ImageData(rounds, Math.min(rows.length, 4 * TALLEST_GRID));
    const pixels = new Uint32Array(picture.data.buffer);
    const inks = colours.map((hex) => parseInt(`ff${hex.slice(5, 7)}${hex.slice(3, 5)}${hex.slice(1, 3)}`, 16));
    for (let column = 0; column < rounds; column++) {
      for (let row = 0; row < rows.length; row++) {
        const mark = this.mark(column, rows[row]);
        if (!small) box(column, row, colours[mark], 0);
        else pixels[Math.floor((row * picture.height) / rows.length) * rounds + column] = inks[mark];
        if (small && mark >= FIRST_TROUBLE) troubles.push([column, row, colours[mark]]);
      }
    }
    if (!small) return;
    const sheet = new OffscreenCanvas(picture.width, picture.height);
    sheet.getContext("2d").putImageData(picture, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(sheet, this.left, 0, rounds * cellWidth, height);
    // Rare trouble is drawn larger, so that one lost node in a thousand shows. Common trouble would hide all else.
    const covered = troubles.length * Math.max(cellWidth, SMALLEST_TROUBLE) * SMALLEST_TROUBLE;
    this.enlarged = covered > 0 && cellHeight < SMALLEST_TROUBLE && covered < (rounds * cellWidth * height) / 5;
    if (this.enlarged) for (const cell of troubles) box(...cell, SMALLEST_TROUBLE);
  },

  explain() {
    const { nodes, rounds, first, names } = this.run.grid;
    const [x, y] = this.pointer ?? [-1, -1];
    const column = Math.floor((x - this.left) / this.cellWidth);
    const row = Math.floor(y / this.cellHeight);
    let text = `${first > 1 ? `From round ${first}. ` : ""}Point at a cell to see what happened.`;
    if (this.enlarged) text += " Trouble is drawn larger than its share.";
    if (!rounds) text = "There is no news of any node yet.";
    else if (!this.rows.length) text = "No node matches.";
    else if (column >= 0 && column < rounds && row >= 0 && row < this.rows.length) {
      const near = this.rows.slice(Math.max(0, row - Math.floor(SMALLEST_TROUBLE / this.cellHeight)), row + 1);
      const node = near.findLast((one) => this.mark(column, one) >= FIRST_TROUBLE) ?? this.rows[row];
      const reasons = this.run.incidents.filter(([round, id]) => round === first + column && id === nodes[node]);
      const why = reasons.length ? ` (${reasons.map((incident) => incident[3]).join("; ")})` : "";
      text = `Node ${nodes[node]} in round ${first + column}: ${names[this.mark(column, node)]}${why}`;
    }
    write(byId("cell"), text);
  },
};

// The least of 1, 2, 5, 10, 20 and so on that is at least `least`.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return [1, 2, 5, 10].map((digit) => digit * power).find((step) => step >= least);
}

for (const event of ["pointermove", "pointerdown"]) {
  grid.canvas.addEventListener(event, ({ offsetX, offsetY }) => {
    grid.pointer = [offsetX, offsetY];
    grid.explain();
  });
}
