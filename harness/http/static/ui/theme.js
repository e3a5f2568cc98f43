// Light or dark: the system's choice, until the user makes the other.
const KEY = "harness.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.getItem(KEY) ?? system) === system) localStorage.setItem(KEY, system === "dark" ? "light" : "dark");
  else localStorage.removeItem(KEY);
  applyTheme();
}
