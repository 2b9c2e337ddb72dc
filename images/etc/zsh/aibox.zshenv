zsh-newuser-install() { :; }  # no set-up wizard in a new home
setopt no_nomatch             # as in sh, so that shell lines work as people write them
