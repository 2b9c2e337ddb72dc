# Defaults. The home's own ~/.zshrc is read after this.
HISTFILE=~/.zsh_history HISTSIZE=50000 SAVEHIST=50000
setopt inc_append_history hist_ignore_dups interactive_comments
bindkey -e
PROMPT="%F{magenta}aibox${AIBOX_WORKSPACE:+:$AIBOX_WORKSPACE}%f %F{cyan}%1~%f %(?..%F{red}%?%f )%# "
alias ls='ls --color=auto'
autoload -Uz compinit && compinit -i
[[ ! -r /usr/share/doc/fzf/examples/key-bindings.zsh ]] || . /usr/share/doc/fzf/examples/key-bindings.zsh
