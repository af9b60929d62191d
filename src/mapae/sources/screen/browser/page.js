// DOM helpers for targets.py and redaction.py. Evaluated anew for each use, so the page keeps no trace.
(() => {
  const normalize = (text) => (text || "").replace(/\s+/g, " ").trim();
  const BUTTONS = ["submit", "image", "button", "reset"];
  const CONTROL = "a, area, button, input, select, textarea, label, summary, [onclick], [role=button], [role=link], [role=menuitem]";
  const isField = (e) => e.matches("input, select, textarea") && !BUTTONS.includes(e.type);

  // Returns the labels of a table cell: the cell before it and the heading of its column.
  const headings = (element) => {
    const cell = element.closest("td, dd, th, dt");
    if (cell?.matches("th, dt")) return [];
    if (!cell) return [normalize(element.previousElementSibling?.innerText).slice(0, 30)];
    const top = cell.closest("table")?.rows[0]?.cells[cell.cellIndex];
    return [cell.previousElementSibling, top === cell ? null : top].map((e) => normalize(e?.innerText).slice(0, 30));
  };
  const names = (field) =>
    [field.getAttribute("aria-label"), field.labels?.[0]?.innerText, ...headings(field), field.name, field.id]
      .map(normalize).filter(Boolean);
  const valueOf = (field) =>
    ["checkbox", "radio"].includes(field.type) ? String(field.checked)
    : field.selectedOptions ? [...field.selectedOptions].map((o) => normalize(o.text)).join(", ")
    : field.value;

  const at = (point) => {
    const find = (root) => (point ? root.elementFromPoint(...point) : root.activeElement);
    let element = find(document);
    for (let inner; element?.shadowRoot && (inner = find(element.shadowRoot)) && inner !== element; ) element = inner;
    return element;
  };

  const describe = (hit) => {
    let element = hit.closest(CONTROL) || hit;
    element = element.control || element;
    const form = element.form || element.closest("form");
    const fields = [...(form ? form.elements : document.querySelectorAll("input, select, textarea"))].filter(isField);
    const boxes = fields.filter((f) => f.matches(":read-write") && f.checkVisibility());
    const pictures = [element, ...element.querySelectorAll("img")].slice(0, 5);
    const hints = pictures.flatMap((e) => ["alt", "title", "aria-label"].map((name) => e.getAttribute(name)));
    const label = isField(element) ? names(element)[0] : normalize([element.innerText || element.value, ...hints].join(" "));
    const target = element.getAttribute("formaction") ?? form?.getAttribute("action") ?? "";
    return {
      tag: element.localName,
      type: element.type || "",
      label: (label || "").slice(0, 200),
      is_control: element.matches(CONTROL) || getComputedStyle(element).cursor === "pointer",
      is_field: isField(element),
      editable: element.matches(":read-write"),
      submits: !!element.form && ["submit", "image"].includes(element.type),
      form: form ? new URL(target, document.baseURI).href : "",
      link: element.href || "",
      code: ["onclick", "src"].map((name) => element.getAttribute(name) || "").join(" "),
      options: [...(element.options || [])].map((option) => normalize(option.text)),
      shown: fields.filter((f) => !["hidden", "password"].includes(f.type)).map((f) => [names(f)[0] || f.type, valueOf(f)]),
      blank: boxes.length > 0 && boxes.every((f) => !f.value),
      unshown: [location.href, fields.map((f) => f.value)],
      around: normalize((form || element.closest("tr, li") || element.parentElement || element).innerText),
    };
  };

  // Returns the text of each block and each group of fields, with its DOM nodes.
  const textBlocks = () => {
    const blocks = new Map();
    const add = (block, kind, node) => {
      if (!blocks.has(block)) blocks.set(block, { text: [], fields: [] });
      blocks.get(block)[kind].push(node);
    };
    const walk = (node, block) => {
      if (node.nodeType === Node.TEXT_NODE) return add(block, "text", node);
      if (node.nodeType !== Node.ELEMENT_NODE) return;
      const display = getComputedStyle(node).display;
      if (display === "none") return;
      if (isField(node)) return ["checkbox", "radio"].includes(node.type) || add(block, "fields", node);
      if (node.localName === "input") return add(node, "fields", node);
      if (node.localName === "br") return add(block, "text", new Text("\n"));
      for (const child of [...node.childNodes, ...(node.shadowRoot?.childNodes || [])])
        walk(child, display.startsWith("inline") ? block : node);
    };
    walk(document.documentElement, document.documentElement);
    const found = [];
    for (const [block, { text, fields }] of blocks) {
      found.push({ nodes: text, labels: headings(block), text: text.map((node) => node.data).join("") });
      const filled = fields.filter((field) => field.type !== "password" && valueOf(field));
      for (const field of filled) found.push({ fields: [field], labels: names(field), text: valueOf(field) });
      // A phone or resident number is often split over several boxes.
      if (filled.length > 1 && filled.every((field) => /^\d{2,7}$/.test(valueOf(field))))
        found.push({ fields: filled, labels: names(filled[0]), text: filled.map(valueOf).join("-") });
    }
    return found.filter((block) => block.text.trim());
  };

  const boxes = (block, start, end) => {
    if (block.fields) return block.fields.map((field) => field.getBoundingClientRect());
    [start, end] = [start, end].map((n) => [...block.text].slice(0, n).join("").length);
    let offset = 0;
    return block.nodes.flatMap((node) => {
      const [from, to] = [Math.max(start - offset, 0), Math.min(end - offset, node.length)];
      offset += node.length;
      if (from >= to) return [];
      const range = new Range();
      range.setStart(node, from);
      range.setEnd(node, to);
      return [...range.getClientRects()];
    });
  };

  return { at, describe, textBlocks, boxes };
})()
