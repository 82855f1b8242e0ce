// The 3D view of a snippet.

class Space {
  // The axes are symmetric about the reference camera, so that Plotly's frame is ours but for its unit.
  static REACH = { x: 12, y: 12, z: 4 };
  static UNITS_A_METRE = 0.25;
  static EDGES = [0, 1, 2, 0, 3, 4, 0, 1, 4, 3, 2];

  static opening = (frustum) => frustum[1].map((x, axis) => (x + frustum[3][axis]) / 2);
  static doubled = (frustum) => frustum.map((corner) => corner.map((x, axis) => 2 * x - frustum[0][axis]));

  constructor(element) {
    this.element = element;
    wheelOnlyIfMeant(element);
    element.ondblclick = () => update(() => Plotly.relayout(element, { "scene.camera": structuredClone(this.start) }));
  }

  /** Where a click means a candidate `n`: its camera and its opening, and if it is marked also its larger frustum. */
  static spots(frusta, marks) {
    const marked = marks.flatMap(({ n }) => {
      const corners = Space.doubled(frusta[n]);
      return [...corners, Space.opening(corners)].map((at) => ({ n, at }));
    });
    return [...marked, ...frusta.flatMap((corners, n) => [{ n, at: corners[0] }, { n, at: Space.opening(corners) }])];
  }

  /** `marks` are as on the floor plan, each with its candidate `n`, whose frustum is drawn twice as large. */
  draw({ key, frusta, points, trajectory, vertices, faces, close_up }, { values, scale, hover }, marks) {
    const xyz = (rows) => ({ x: column(rows, 0), y: column(rows, 1), z: column(rows, 2), type: "scatter3d", hoverinfo: "skip" });
    const outlines = (some) => ({ ...xyz(some.flatMap((corners) => [...Space.EDGES.map((n) => corners[n]), [null, null, null]])), mode: "lines" });
    const traces = [
      { ...xyz(points), mode: "markers", marker: { size: 1.3, color: STYLE.points, opacity: 0.6 } },
      { ...xyz(trajectory), mode: "lines", line: { color: INK, width: 6 } },
      { ...outlines(frusta), name: "frusta", line: { width: 2, color: values.flatMap((value) => Array(Space.EDGES.length + 1).fill(value)), ...scale } },
      { ...xyz(column(frusta, 0)), ...hover, mode: "markers", marker: { size: 3, color: values, ...scale } },
      ...marks.flatMap(({ n, color, radius, title }) => [
        { ...outlines([Space.doubled(frusta[n])]), line: { width: 7, color } },
        { ...xyz([frusta[n][0]]), name: title, mode: "markers", marker: { symbol: "circle-open", size: radius, color } },
      ]),
    ];
    if (faces) {
      traces.unshift({
        ...xyz(vertices), i: column(faces, 0), j: column(faces, 1), k: column(faces, 2), type: "mesh3d",
        intensity: column(vertices, 2), colorscale: plotlyScale("floor"), showscale: false,
        flatshading: true, lightposition: { x: 6e4, y: 1e5, z: 2e4 },
        lighting: { ambient: 0.75, diffuse: 0.3, specular: 0, fresnel: 0, facenormalsepsilon: 0 },
      });
    }
    const scene = { aspectmode: "manual", aspectratio: {} };
    for (const [axis, reach] of Object.entries(Space.REACH)) {
      scene[`${axis}axis`] = { visible: false, showspikes: false, range: [-reach, reach] };
      scene.aspectratio[axis] = 2 * reach * Space.UNITS_A_METRE;
    }
    const [x, y] = close_up[0].map((low, axis) => ((low + close_up[1][axis]) / 2) * Space.UNITS_A_METRE);
    this.start = { eye: { x: x + 0.3, y: y - 0.8, z: 1.35 }, center: { x, y, z: 0 }, up: { x: 0, y: 0, z: 1 } };
    scene.camera = key === this.key ? this.camera : structuredClone(this.start);
    this.key = key;
    return draw(this.element, traces, { scene, margin: { l: 0, r: 0, t: 0, b: 0 } });
  }

  /** The one in Plotly's layout lags behind the wheel. */
  get camera() {
    return this.element._fullLayout.scene._scene.getCamera();
  }

  /** From metres to the element's pixels. Plotly's own clicks in 3D need a pointer that has rested on the very dot. */
  get onScreen() {
    const { camera } = this, { clientWidth, clientHeight } = this.element;
    const [eye, centre, up] = [camera.eye, camera.center, camera.up].map(({ x, y, z }) => [x, y, z]);
    const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
    const cross = (a, b) => [0, 1, 2].map((n) => a[(n + 1) % 3] * b[(n + 2) % 3] - a[(n + 2) % 3] * b[(n + 1) % 3]);
    const unit = (a) => a.map((x) => x / Math.hypot(...a));
    const ahead = unit(centre.map((x, n) => x - eye[n])), right = unit(cross(ahead, up)), down = cross(ahead, right);
    const focal = clientHeight / 2 / Math.tan(Math.PI / 8);
    return (point) => {
      const ray = point.map((x, n) => x * Space.UNITS_A_METRE - eye[n]), depth = Math.max(dot(ray, ahead), 1e-9);
      return [clientWidth / 2 + (focal * dot(ray, right)) / depth, clientHeight / 2 + (focal * dot(ray, down)) / depth];
    };
  }
}
