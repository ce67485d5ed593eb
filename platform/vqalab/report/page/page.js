// Every page's script starts with this file.
"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);

// Every text goes in as text, never as markup.
function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A private window may refuse storage, and the work must go on without it.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    element("unstored").hidden = false;
  }
}

function download(name, text, type) {
  make("a", { href: URL.createObjectURL(new Blob([text], { type })), download: name }).click();
}

