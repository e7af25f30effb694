#!/bin/sh
# Links the image's models into the cache, and then runs the command. They are kept outside the cache because a
# volume that is mounted there would hide them.
set -eu

if mkdir -p "$HF_HOME/hub" 2>/dev/null && [ -w "$HF_HOME/hub" ]; then
    # Links that an earlier image left in the volume may lead nowhere in this one.
    find "$HF_HOME/hub" -lname '/included_models/*' -xtype l -delete
    find /included_models -path '*/hub/models--*' ! -type d -printf '%P\n' | while read -r file; do
        if [ ! -e "$HF_HOME/$file" ]; then
            mkdir -p "$HF_HOME/${file%/*}"
            ln -sf "/included_models/$file" "$HF_HOME/$file"
        fi
    done
elif [ ! -d "$HF_HOME/hub" ] && [ -d /included_models/hub ]; then
    # The file system is read-only, and has no other models.
    export HF_HOME=/included_models
fi
exec "$@"
