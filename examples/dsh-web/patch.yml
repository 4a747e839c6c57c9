# Lets the web page of the DSH 0.2.1rc2 wheel load: dsh --profile web --patch patch.yml
- {id: workspace-controller, disabled: true}
- insert:
    - {id: workspace-controller-with-picker, name: ./picker.mjs}
