// The files that go with the next message: chosen, dropped or pasted.
import { $, send } from "./api.js";

const MAX_BYTES = 50 * 2 ** 20;

export function filePicker(form, onChange) {
  const input = $("input[type=file]", form);
  const list = $(".files", form);
  const chosen = new Map(); // from a file's element to the file, and its id once it is uploaded

  function add(files) {
    for (const file of files) {
      const item = $("#file").content.firstElementChild.cloneNode(true);
      $("span", item).textContent = file.name;
      $("button", item).addEventListener("click", () => remove(item));
      chosen.set(item, { file });
      list.append(item);
    }
    onChange();
    form.elements.message.focus();
  }

  function remove(item) {
    chosen.delete(item);
    item.remove();
    form.elements.message.focus();
    onChange();
  }

  $(".attach", form).addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    add(input.files);
    input.value = "";
  });
  form.addEventListener("paste", ({ clipboardData }) => {
    // Cells copied from a spreadsheet come as both text and a picture.
    if (!clipboardData.types.includes("text/plain")) add(clipboardData.files);
  });
  for (const type of ["dragover", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      if (type === "drop") add(event.dataTransfer.files);
    });
  }

  return {
    /** Uploads the files that have no id yet, and returns all the ids. */
    async upload() {
      for (const entry of chosen.values()) entry.id ??= await upload(entry.file);
      return [...chosen.values()].map((entry) => entry.id);
    },
    forgetUploads: () => chosen.forEach((entry) => delete entry.id),
    clear: () => [...chosen.keys()].forEach(remove),
  };
}

async function upload(file) {
  if (file.size > MAX_BYTES) {
    throw Object.assign(new Error(`${file.name}: ${$("#file").dataset.tooLarge}`), { status: 413 });
  }
  const body = new FormData();
  body.append("file", file);
  return (await (await send("/v1/files", { method: "POST", body })).json()).id;
}
