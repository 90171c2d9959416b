for (const block of document.querySelectorAll("pre.sh, pre.python, pre.yaml")) {
  const button = Object.assign(document.createElement("button"), { className: "copy", textContent: "Copy" });
  // The newer clipboard API is missing on a dashboard that is served over plain HTTP.
  button.onclick = () => {
    getSelection().selectAllChildren(block);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  };
  block.before(button);
}
document.currentScript.remove();
