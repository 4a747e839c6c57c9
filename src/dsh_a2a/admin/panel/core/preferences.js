// The operator's language and theme. They are kept in the browser, and follow the system until chosen.

export const THEMES = ['system', 'light', 'dark']
export const LANGUAGES = { en: 'English', zh: '中文' }

const systemLanguage = navigator.languages.map((tag) => tag.slice(0, 2)).find((code) => code in LANGUAGES)

export const preferences = {
  language: stored('language', Object.keys(LANGUAGES)) ?? systemLanguage ?? 'en',
  theme: stored('theme', THEMES) ?? 'system',
}

function stored(name, allowed) {
  return allowed.find((value) => value === localStorage.getItem(name))
}

export function prefer(name, value) {
  preferences[name] = value
  localStorage.setItem(name, value)
  apply()
}

function apply() {
  document.documentElement.lang = preferences.language === 'zh' ? 'zh-CN' : 'en'
  document.documentElement.dataset.theme = preferences.theme
}

apply()
