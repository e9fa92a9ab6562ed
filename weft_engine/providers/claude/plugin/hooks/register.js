// A Claude Code plugin, loaded for each new writer.
//
// Claude Code describes a writer's sandbox and environment in some 2,500 tokens, which name that writer's worktree and
// so cannot be shared in the prompt cache. This moves the text ahead of the prompt, with the same words for all writers.
// It changes only what the model is told, never what the sandbox allows. If it is not loaded, the text stays in place.

const MOVED = ["sandbox_instructions", "environment", "model"]
const PLACE = "[the session's setup]"
const HEADING = "<project> stands for the path of your copy of the project, which your task gives at its end."
// Listed paths such as "/a/b","/a/c", which "/a/{b,c}" says in fewer tokens.
const IN_ONE_FOLDER = /"([^",]+\/)[^"/,{}]+"(?:,"\1[^"/,{}]+")+/g

function grouped(paths, folder) {
  const names = paths.split(",").map((path) => path.slice(folder.length + 1, -1))
  return `"${folder}{${names}}"`
}

function generalized(text, worktrees) {
  return worktrees
    .reduce((rest, path) => rest.replaceAll(path, "<project>"), text)
    .replace(/\/[^/"]+\/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=\/tasks")/g, "/*/*")
    .replace(/(?<=\/claude-settings-)[0-9a-f]+(?=\.json")/g, "*")
    .replace(/(?<=\/weft-tmp-)[0-9a-f]+/g, "*")
    .replace(/(?<="\.\.\. and )\d+ (?=more)/g, "")
    .replace(IN_ONE_FOLDER, grouped)
}

export const register = (on) => {
  // The texts on their way to the block that opens a conversation. It is null at other times, and then nothing is moved.
  let held = null
  let worktrees

  on("prompt.context", async ($, event, next) => {
    const context = await next(event)
    worktrees = JSON.parse(await $.env.get("WEFT_WORKTREE_PATHS"))
    held = []
    return { ...context, blocks: [...context.blocks, { name: "setup", text: PLACE }] }
  })

  on("prompt.attachment", async ($, event, next) => {
    if (held && MOVED.includes(event.type)) {
      held.push(event.text)
      return { text: null }
    }
    if (!held || event.type !== "context_sections") return next(event)
    const setup = `${HEADING}\n\n${generalized(held.join("\n\n"), worktrees)}`
    held = null
    return next({ ...event, text: event.text.replace(PLACE, () => setup) })
  })
}
