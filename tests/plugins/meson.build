foreach name : ['attender', 'averager', 'calculator', 'careless', 'empty', 'faulty', 'forerunner', 'inserter', 'judge', 'keeper', 'loner', 'meddler', 'peeker', 'planner', 'printer', 'prompter', 'recorder', 'retainer', 'signaller', 'spy', 'stirrer', 'swapper', 'tangler', 'tap', 'trickster', 'wrecker']
    shared_library(name, name + '.c', name_prefix: '', dependencies: [plugin_api, libm], gnu_symbol_visibility: 'hidden')
endforeach
